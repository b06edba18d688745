"""One watched process: its listeners, its meters, its steps and its end."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn

import torch

from torchlint.runtime.child import hooks
from torchlint.runtime.child.endings import STOP_SIGNAL, Stop, exit_for
from torchlint.runtime.launch import Launch, is_users_file
from torchlint.runtime.listener import Listener
from torchlint.runtime.meters.cpu import CpuMeter
from torchlint.runtime.meters.cuda import CudaMeter
from torchlint.runtime.meters.meter import Meter
from torchlint.runtime.records import (
    Ending,
    Exit,
    Hardware,
    Identity,
    Point,
    Reading,
    RunFolder,
    append_record,
    first_record,
)

_MAIN_THREAD_SECONDS = 5


class Session:
    is_users_file = staticmethod(is_users_file)

    def __init__(self, launch: Launch, device: Hardware, run_folder: RunFolder, name: str) -> None:
        self.launch = launch
        self.device = device
        self.name = name
        self.pid = os.getpid()
        self.rank = int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else None
        self.run_folder = run_folder
        self.folder = run_folder.process(name)
        self.folder.path.mkdir(parents=True, exist_ok=True)
        self.optimizer_steps = 0
        self.forward_calls = 0
        """Of modules that have parameters, from outside any other module."""
        self.has_optimizer = False
        self.outcome: Exit | None = None
        self.lock = threading.RLock()
        self._asked: Exit | None = None
        self._has_unwound = False
        self._contexts: dict[int, contextlib.ExitStack] = {}
        self._process_context = contextlib.ExitStack()
        self.listeners: list[Listener] = [blueprint.build(self) for blueprint in launch.listeners]
        self._host_meter = None if launch.meter else CpuMeter()
        self._device_meter: Meter | None = None
        if launch.meter is not None or device.kind == "cuda":
            self._device_meter = launch.meter.build() if launch.meter else CudaMeter()

    @property
    def steps(self) -> int:
        return self.optimizer_steps or self.forward_calls

    def note(self, text: str) -> None:
        """Tell the user how this run departs from a plain one."""
        append_record(self.run_folder.notes, text)

    def stop(self, cause: str = "") -> NoReturn:
        """End the run here, cleanly, and unwind the script."""
        self._unwind(Exit(Ending.STOPPED, cause))

    def enter(self) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(STOP_SIGNAL, self._on_stop_signal)
        append_record(self.folder.identity, Identity(self.pid, self.rank))
        hooks.follow(self)
        for meter in filter(None, (self._host_meter, self._device_meter)):
            meter.start()
            self._process_context.callback(meter.stop)
        for listener in self.listeners:
            self._process_context.enter_context(listener.around_process())
        self._enter_thread()

    def leave(self, *, has_forked: bool = False) -> None:
        hooks.follow(None)
        if has_forked and self._host_meter is not None:
            self._host_meter.after_fork()
        self._leave_thread()
        self._process_context.close()

    @contextlib.contextmanager
    def around_thread(self) -> Iterator[None]:
        with self._host_meter.around_thread() if self._host_meter else contextlib.nullcontext():
            self._enter_thread()
            try:
                yield
            finally:
                self._leave_thread()

    def before_thread(self) -> None:
        if self._host_meter is not None:
            self._host_meter.fold()

    def tell(self, event: Callable[[Listener], None]) -> None:
        with self.lock:
            if self.outcome is None:
                for listener in self.listeners:
                    event(listener)

    def add_point(self) -> None:
        with self.lock:
            if self.outcome is None:
                point = self._read_meters()
                self.tell(lambda listener: listener.on_point(point))

    def stop_if_due(self, steps_done: int | None = None) -> None:
        """Called where the script can be stopped with every listener at rest."""
        if self.outcome is not None or self._asked is not None:
            self._unwind(self._asked)
        if steps_done is not None and self.launch.steps is not None and steps_done >= self.launch.steps:
            self.stop()

    def end_with(self, error: BaseException | None) -> None:
        if self.outcome is not None or os.getpid() != self.pid:
            return
        # Describing the error must not itself run into the limit that caused it.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (resource.getrlimit(resource.RLIMIT_AS)[1],) * 2)
        outcome = exit_for(error)
        if "Permission denied" in outcome.cause and not self.launch.allow_writes:
            self.note("native code that torchlint does not know may not write files; --allow-writes lets it")
        others = (first_record(process.exit) for process in self.run_folder.processes())
        if outcome.ending is Ending.CRASHED and any(other and other.ending is Ending.STOPPED for other in others):
            outcome = Exit(Ending.STOPPED)  # It misses what a stopped process would have given it.
        self.end(outcome, error)

    def end(self, outcome: Exit, error: BaseException | None = None) -> None:
        with self.lock:
            if self.outcome is not None or os.getpid() != self.pid:
                return
            self.outcome = outcome
            self.folder.ending.touch()
            if not outcome.is_clean:
                append_record(self.run_folder.failures, outcome)
            try:
                point = self._read_meters()
                for listener in self.listeners:
                    listener.on_point(point)
                append_record(self.folder.reports, [listener.finish(outcome, error) for listener in self.listeners])
            except Exception as failure:
                outcome = Exit(Ending.CRASHED, f"could not be measured: {failure}", traceback.format_exc())
                append_record(self.run_folder.failures, outcome)
            append_record(self.folder.exit, self.outcome if not self.outcome.is_clean else outcome)

    def _read_meters(self) -> Point:
        host = self._host_meter.read() if self._host_meter else Reading()
        if self._device_meter is None:
            point = Point(self.optimizer_steps, self.forward_calls, *host)
        else:
            point = Point(self.optimizer_steps, self.forward_calls, *self._device_meter.read(), host)
        if self.rank is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            self.rank = torch.distributed.get_rank()
            append_record(self.folder.identity, Identity(self.pid, self.rank))
        self.folder.timeline.append(point)
        return point

    def _unwind(self, outcome: Exit | None) -> NoReturn:
        is_main = threading.current_thread() is threading.main_thread()
        if outcome is not None and self.outcome is None:
            self.end(outcome)
            if not is_main:
                self.wake_main_thread()
        elif is_main and self._has_unwound:
            # The script caught the request, and carries on.
            sys.stdout.flush()
            os._exit(0)
        self._has_unwound = self._has_unwound or is_main
        raise Stop

    def wake_main_thread(self) -> None:
        """It may be waiting for something that a thread which has ended will never send."""
        self._asked = self.outcome
        timer = threading.Timer(_MAIN_THREAD_SECONDS, signal.pthread_kill, (threading.main_thread().ident, STOP_SIGNAL))
        timer.daemon = True
        timer.start()

    def _on_stop_signal(self, _: int, __: FrameType | None) -> None:
        """The first signal waits for the next step; the second stops the script wherever it is."""
        if self._asked is None:
            self._asked = first_record(self.run_folder.stop)
        elif not self._has_unwound and (self.outcome is None or self.folder.exit.exists()):
            self._unwind(self._asked)

    def _enter_thread(self) -> None:
        stack = self._contexts[threading.get_ident()] = contextlib.ExitStack()
        for listener in self.listeners:
            stack.enter_context(listener.around_thread())

    def _leave_thread(self) -> None:
        if (stack := self._contexts.pop(threading.get_ident(), None)) is not None:
            stack.close()
