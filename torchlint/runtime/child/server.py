"""Imports torch once, then gives each run a fresh process and watches over it.

It reads one run folder a line on stdin. It never runs an operator, so on the CPU a fork of it is as good as a new
interpreter.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import shutil
import signal
import sys
import time
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from torchlint.runtime.child.endings import STOP_SIGNAL
from torchlint.runtime.child.execution import execute, start_method
from torchlint.runtime.processes import ProcessTree, adopt_orphans
from torchlint.runtime.records import Ending, Exit, ProcessFolder, Ready, RunFolder, append_record, first_record

_POLL_SECONDS = 0.2
_SIGNAL_SECONDS = 1
_ANSWER_SECONDS = 10
_OTHER_RANKS_SECONDS = 30
_REPORT_SECONDS = 300


def serve(scratch: Path, wanted_device: str | None) -> None:
    command = os.getppid()
    adopt_orphans()
    append_record(scratch / "ready", _load_torch(wanted_device))
    for line in sys.stdin:
        folder = RunFolder(scratch / line.strip())
        outcome = _Supervisor(folder, command).run()
        # Every run has the same temporary folder, so that its name is no difference between them.
        shutil.rmtree(scratch / "tmp", ignore_errors=True)
        (scratch / "tmp").mkdir(exist_ok=True)
        append_record(folder.exit, outcome)
    # The command kills the server when it is done, so the end of input means that it was killed itself.
    shutil.rmtree(scratch, ignore_errors=True)


def _load_torch(wanted_device: str | None) -> Ready:
    try:
        import_module("torch")
    except Exception as error:
        return Ready(None, f"torch cannot be imported ({type(error).__name__}: {error})")
    from torchlint.runtime.child import devices

    ready = devices.choose(wanted_device)
    if ready.device is not None:
        import_module("torchlint.runtime.child.session")
    return ready


class _Supervisor:
    def __init__(self, folder: RunFolder, command: int) -> None:
        self._folder = folder
        self._command = command
        self._launch, self._device, _ = first_record(folder.launch)
        self._tree = ProcessTree(os.getpid())

    def run(self) -> Exit:
        for blueprint in self._launch.listeners:
            with contextlib.suppress(Exception):  # The run reports it.
                blueprint.load()
        kills_before = _out_of_memory_kills()
        context = multiprocessing.get_context(start_method(self._device))
        process = context.Process(target=execute, args=(self._folder,), name="MainProcess")  # type: ignore[attr-defined]
        process.start()
        try:
            self._wait(process)
            status = process.exitcode
            self._wait_for_other_ranks()
        finally:
            process.kill()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()
            self._tree.kill_descendants()
        return self._exit(status, _out_of_memory_kills() > kills_before)

    def _wait(self, process: BaseProcess) -> None:
        deadline = time.monotonic() + self._launch.timeout
        while not self._folder.stop.exists():
            if not self._goes_on(process, _POLL_SECONDS):
                return
            if time.monotonic() > deadline:
                timeout = Exit(Ending.TIMED_OUT, f"was still running after {self._launch.timeout:g} s")
                append_record(self._folder.stop, timeout)
        asked = time.monotonic()
        while self._is_worth_waiting(time.monotonic() - asked):
            self._signal_sessions()
            if not self._goes_on(process, _SIGNAL_SECONDS):
                return

    def _wait_for_other_ranks(self) -> None:
        """A script that starts its own ranks may end a moment before they do."""
        deadline = time.monotonic() + _OTHER_RANKS_SECONDS
        while time.monotonic() < deadline and any(map(self._is_still_training, self._folder.processes())):
            time.sleep(_POLL_SECONDS)

    def _is_still_training(self, process: ProcessFolder) -> bool:
        if process.exit.exists() or self._folder.stop.exists() or self._folder.refusal.exists():
            return False
        point = process.timeline.latest()
        if point is None or not point.steps or os.getppid() != self._command:
            return False
        try:
            return bool(psutil.Process(first_record(process.identity).pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.Error:
            return False

    def _goes_on(self, process: BaseProcess, seconds: float) -> bool:
        self._tree.refresh()
        process.join(seconds)
        return process.is_alive() and os.getppid() == self._command and not self._folder.refusal.exists()

    def _is_worth_waiting(self, waited: float) -> bool:
        """For a report, and for a final save that would reach the disk."""
        open_ended = [process for process in self._folder.processes() if not process.exit.exists()]
        if any(process.ending.exists() for process in open_ended) or (self._launch.allow_writes and not open_ended):
            return waited < _REPORT_SECONDS
        return bool(open_ended) and waited < _ANSWER_SECONDS

    def _signal_sessions(self) -> None:
        for process in self._folder.processes():
            identity = first_record(process.identity)
            if identity is not None and not process.ending.exists() and identity.pid in self._tree:
                with contextlib.suppress(psutil.Error):
                    psutil.Process(identity.pid).send_signal(STOP_SIGNAL)

    def _exit(self, status: int | None, has_kernel_killed: bool) -> Exit:
        exits: list[Exit | None] = [first_record(process.exit) for process in self._folder.processes()]
        asked: Exit | None = first_record(self._folder.stop)
        failure: Exit | None = first_record(self._folder.failures)
        if has_kernel_killed and None in exits and (status == -signal.SIGKILL or failure) and not asked:
            return Exit(Ending.OUT_OF_MEMORY, "ran out of memory and was killed by the kernel")
        if known := asked or failure:
            return known
        if exits and exits[0] is not None:
            return next((outcome for outcome in exits if outcome and outcome.ending is Ending.STOPPED), exits[0])
        if status is not None and status < 0:
            return Exit(Ending.CRASHED, f"was killed by signal {-status} ({signal.strsignal(-status)})")
        return Exit(Ending.CRASHED, f"exited abruptly with status {status}")


def _out_of_memory_kills() -> int:
    """Linux overcommits, so a leak on the CPU ends in a kill that only this counter explains."""
    try:
        counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    except OSError:
        return 0
    return int(counters.get("oom_kill", 0))
