"""Spreads a list of tasks over processes, keeping neighbouring tasks in one process."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar

TaskT = TypeVar("TaskT")
ResultT = TypeVar("ResultT")

# With a parcel waiting, a process does not idle until its parent gets a core.
_PARCELS_AHEAD = 2
# Each message takes a core from the work. Parcels shrink towards the end of a run, so that all finish together.
_MAX_PARCEL = 24
_MIN_PARCELS_LEFT = 12


def in_processes(
    work: Callable[[TaskT], ResultT], tasks: Sequence[TaskT], count: int, died: Callable[[TaskT, str], ResultT]
) -> Iterator[ResultT]:
    """Yield results as they come. Each process has its own copy of `work`, and starts on its own run of `tasks`.

    A pool from the standard library would interleave the tasks, and lose all of them when one process dies.
    """
    runs = [deque(tasks[len(tasks) * index // count : len(tasks) * (index + 1) // count]) for index in range(count)]
    workers: list[_Worker[TaskT, ResultT]] = []
    try:
        for run in runs:
            workers.append(_Worker(work, run))
        busy = [worker for worker in workers if worker.top_up(runs)]
        while busy:
            ready = wait([worker.connection for worker in busy])
            for worker in [worker for worker in busy if worker.connection in ready]:
                results = worker.results(died)
                if not worker.top_up(runs):
                    busy.remove(worker)
                yield from results
    finally:
        for worker in workers:
            worker.stop()


class _Worker(Generic[TaskT, ResultT]):
    def __init__(self, work: Callable[[TaskT], ResultT], run: deque[TaskT]) -> None:
        self._work = work
        self._run = run
        self._sent: deque[list[TaskT]] = deque()
        self._singles = 0
        self._launch()

    def _launch(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.Process(target=_serve, args=(self._work, theirs, self.connection), daemon=True)
        self._process.start()
        theirs.close()

    def top_up(self, runs: list[deque[TaskT]]) -> bool:
        """Send more tasks, and say whether a result is due."""
        if not self._run and not self._sent:
            longest = max(runs, key=len)
            self._run.extendleft(longest.pop() for _ in range((len(longest) + 1) // 2))
        while self._run and len(self._sent) < _PARCELS_AHEAD:
            size = 1 if self._singles else min(len(self._run) // _MIN_PARCELS_LEFT + 1, _MAX_PARCEL)
            self._singles = max(self._singles - 1, 0)
            self._sent.append([self._run.popleft() for _ in range(size)])
            with contextlib.suppress(OSError):  # `results` will find it dead
                self.connection.send(self._sent[-1])
        return bool(self._sent)

    def results(self, died: Callable[[TaskT, str], ResultT]) -> list[ResultT]:
        try:
            results: list[ResultT] = self.connection.recv()
        except (EOFError, OSError):
            return self._restart(died)
        self._sent.popleft()
        return results

    def _restart(self, died: Callable[[TaskT, str], ResultT]) -> list[ResultT]:
        """A task is blamed only if it was alone. The others are sent again, one at a time."""
        self.stop()
        blamed = self._sent.popleft() if len(self._sent[0]) == 1 else []
        results = [died(task, f"the process ended with status {self._process.exitcode}") for task in blamed]
        while self._sent:
            parcel = self._sent.pop()
            self._run.extendleft(reversed(parcel))
            self._singles += len(parcel)
        self._launch()
        return results

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve(work: Callable[[TaskT], ResultT], connection: Connection, parents_end: Connection) -> None:
    parents_end.close()  # or we would never notice that the parent is gone
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.send([work(task) for task in connection.recv()])
