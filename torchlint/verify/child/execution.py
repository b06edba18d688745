"""One run of a script, in a process of its own."""

from __future__ import annotations

import atexit
import contextlib
import gc
import multiprocessing
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import NoReturn

import torch
import torch._dynamo  # Optimizers import it on first use, which takes longer than most small scripts.

from torchlint.verify.child import devices
from torchlint.verify.child.observer import Observer
from torchlint.verify.child.sources import Sources
from torchlint.verify.job import Ending, Exit, Job, RunFolder, append_record, first_record

_NOT_THE_SCRIPT = (str(Path(torch.__file__).parent), str(Path(__file__).parent), "<frozen")


class StepLimitReached(SystemExit):
    """Unwinds the script as `sys.exit` would, so that its `finally` and `with` blocks run."""


def execute(folder: RunFolder) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # A group of its own lets the server end whatever the script starts.
    for descriptor, path in ((1, folder.stdout), (2, folder.stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    multiprocessing.set_start_method(None, force=True)
    _Execution(first_record(folder.job), folder).run()


class _Execution:
    def __init__(self, job: Job, folder: RunFolder) -> None:
        self._job = job
        self._folder = folder
        self._process = os.getpid()
        self._ended = False
        self._sources = Sources(job.program, folder)
        self._observer = Observer(job, folder, devices.prepare(job.device), stop=self._stop)

    def run(self) -> None:
        script = self._become_script()
        try:
            exec(self._sources.compile(sys.argv[0]), vars(script))
        except BaseException as error:
            if os.getpid() != self._process:
                raise
            self._end(_exit_for(error))
        else:
            self._end(Exit(Ending.FINISHED))
        # A forked process skips the interpreter's shutdown, on which scripts rely to flush their files.
        atexit._run_exitfuncs()
        vars(script).clear()

    def _become_script(self) -> ModuleType:
        program = self._job.program
        script = sys.modules["__main__"] = ModuleType("__main__")
        script.__file__ = str(program.script)
        sys.argv = [str(program.script), *self._job.arguments]
        sys.path[:0] = [str(folder) for folder in (program.script.parent, *program.import_folders)]
        if self._job.default_to_device:
            torch.set_default_device(self._job.device)
        self._sources.install()
        gc.freeze()  # Keeps torch's own objects out of the searches for tensors.
        self._observer.start()
        return script

    def _stop(self) -> NoReturn:
        if self._ended:  # The script caught the first request and carried on.
            os._exit(0)
        self._end(Exit(Ending.STOPPED))
        raise StepLimitReached

    def _end(self, outcome: Exit) -> None:
        if self._ended or os.getpid() != self._process:
            return
        self._ended = True
        for stream in (sys.stdout, sys.__stdout__):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()  # type: ignore[union-attr]
        try:
            self._observer.finish(with_results=outcome.is_clean)
        except (MemoryError, OSError, RuntimeError) as error:
            if outcome.is_clean:
                outcome = Exit(Ending.CRASHED, f"could not be measured: {error}")
        append_record(self._folder.script_exit, outcome)


def _exit_for(error: BaseException) -> Exit:
    if isinstance(error, SystemExit):
        if error.code in (None, 0):
            return Exit(Ending.FINISHED)
        sys.stderr.flush()
        return Exit(Ending.CRASHED, f"called sys.exit({error.code!r})")
    message = str(error).strip().partition("\n")[0]
    cause = f"{type(error).__name__}: {message}" if message else type(error).__name__
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_THE_SCRIPT)]
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or "DefaultCPUAllocator" in message:
        return Exit(Ending.OUT_OF_MEMORY, f"ran out of memory{place} ({cause})")
    return Exit(Ending.CRASHED, f"crashed{place} ({cause})")
