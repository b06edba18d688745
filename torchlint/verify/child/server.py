"""Imports torch once, then gives each run a fresh process and watches over it.

It reads one run folder a line on stdin. It never runs an operator, so on the CPU a fork of it is as good as a new
interpreter.
"""

from __future__ import annotations

import multiprocessing
import shutil
import signal
import sys
import time
from collections.abc import Callable
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from torchlint.verify.job import Ending, Exit, Ready, RunFolder, append_record, first_record
from torchlint.verify.processes import ProcessTree

_POLL_SECONDS = 0.2
_CLEAN_UP_SECONDS = 5


def serve(scratch: Path, wanted_device: str | None) -> None:
    verifier = psutil.Process().parent()
    ready = _load_torch(wanted_device)
    append_record(scratch / "ready", ready)
    for line in sys.stdin:
        folder = RunFolder(scratch / line.strip())
        outcome = _supervise(folder, _start(folder, ready), lambda: psutil.Process().parent() == verifier)
        append_record(folder.process_exit, outcome)
    # The verifier kills the server when it is done, so the end of input means that it was killed itself.
    shutil.rmtree(scratch, ignore_errors=True)


def _load_torch(wanted_device: str | None) -> Ready:
    try:
        import_module("torch")
    except Exception as error:
        return Ready(None, f"torch cannot be imported ({type(error).__name__}: {error})")
    from torchlint.verify.child import devices

    return devices.choose(wanted_device)


def _start(folder: RunFolder, ready: Ready) -> BaseProcess:
    from torchlint.verify.child.execution import execute

    # Neither CUDA nor macOS's system libraries survive a fork, and Windows has none.
    can_fork = sys.platform == "linux" and ready.device is not None and ready.device.kind == "cpu"
    context = multiprocessing.get_context("fork") if can_fork else multiprocessing.get_context("spawn")
    process = context.Process(target=execute, args=(folder,), name="MainProcess")
    process.start()
    return process


def _supervise(folder: RunFolder, process: BaseProcess, is_wanted: Callable[[], bool]) -> Exit:
    timeout = first_record(folder.job).timeout
    kills_before = _out_of_memory_kills()
    assert process.pid is not None
    tree = ProcessTree(process.pid)
    deadline = time.monotonic() + timeout
    try:
        while process.is_alive() and time.monotonic() < deadline and is_wanted():
            if folder.script_exit.exists():
                deadline = min(deadline, time.monotonic() + _CLEAN_UP_SECONDS)
            tree.refresh()
            process.join(_POLL_SECONDS)
        status = process.exitcode
    finally:
        tree.kill()
        process.join()
    reported: Exit | None = first_record(folder.script_exit)
    if reported is not None:
        return reported
    if status is None:
        return Exit(Ending.TIMED_OUT, f"was still running after {timeout:g} s")
    if status >= 0:
        return Exit(Ending.CRASHED, f"exited abruptly with status {status}")
    if status == -9 and _out_of_memory_kills() > kills_before:
        return Exit(Ending.OUT_OF_MEMORY, "ran out of memory and was killed by the kernel")
    return Exit(Ending.CRASHED, f"was killed by signal {-status} ({signal.strsignal(-status)})")


def _out_of_memory_kills() -> int:
    """Linux overcommits, so a leak on the CPU ends in a kill that only this counter explains."""
    try:
        counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    except OSError:
        return 0
    return int(counters.get("oom_kill", 0))
