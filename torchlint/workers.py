"""Spreads a list of tasks over processes, keeping neighbouring tasks in one process."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

# With a task waiting, a process does not idle until its parent gets a core.
_TASKS_AHEAD = 2


def in_processes(
    work: Callable[[Task], Result], tasks: Sequence[Task], count: int, died: Callable[[Task, str], Result]
) -> Iterator[Result]:
    """Yield results as they come. Each process has its own copy of `work`, and starts on its own run of `tasks`.

    A pool from the standard library would interleave the tasks, and lose all of them when one process dies.
    """
    runs = [deque(tasks[len(tasks) * index // count : len(tasks) * (index + 1) // count]) for index in range(count)]
    workers: list[_Worker[Task, Result]] = []
    try:
        for run in runs:
            workers.append(_Worker(work, run))
        busy = [worker for worker in workers if worker.top_up(runs)]
        while busy:
            ready = wait([worker.connection for worker in busy])
            for worker in [worker for worker in busy if worker.connection in ready]:
                result = worker.result(died)
                if not worker.top_up(runs):
                    busy.remove(worker)
                yield result
    finally:
        for worker in workers:
            worker.stop()


class _Worker(Generic[Task, Result]):
    def __init__(self, work: Callable[[Task], Result], run: deque[Task]) -> None:
        self._work = work
        self._run = run
        self._sent: deque[Task] = deque()
        self._launch()

    def _launch(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.Process(target=_serve, args=(self._work, theirs, self.connection), daemon=True)
        self._process.start()
        theirs.close()

    def top_up(self, runs: list[deque[Task]]) -> bool:
        """Send more tasks, and say whether a result is due."""
        if not self._run and not self._sent:
            longest = max(runs, key=len)
            self._run.extendleft(longest.pop() for _ in range((len(longest) + 1) // 2))
        while self._run and len(self._sent) < _TASKS_AHEAD:
            self._sent.append(self._run.popleft())
            with contextlib.suppress(OSError):  # `result` will find it dead
                self.connection.send(self._sent[-1])
        return bool(self._sent)

    def result(self, died: Callable[[Task, str], Result]) -> Result:
        task = self._sent.popleft()
        try:
            result: Result = self.connection.recv()
        except (EOFError, OSError):
            self.stop()
            result = died(task, f"the process ended with status {self._process.exitcode}")
            self._run.extendleft(reversed(self._sent))
            self._sent.clear()
            self._launch()
        return result

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve(work: Callable[[Task], Result], connection: Connection, parents_end: Connection) -> None:
    parents_end.close()  # or we would never notice that the parent is gone
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.send(work(connection.recv()))
