"""Handing launches to the server, and owning every process and temporary file that they need."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torchlint.runtime.errors import CannotRun, Uncontained
from torchlint.runtime.launch import Launch
from torchlint.runtime.processes import ProcessTree
from torchlint.runtime.records import Ending, Exit, Hardware, Point, RunFolder, append_record, first_record
from torchlint.runtime.run import Run, last_lines

OnProgress = Callable[[Point | None], None]

_POLL_SECONDS = 0.01
_POLLS_PER_PROGRESS = 10
_TORCHRUN_VARIABLE = re.compile(r"\b(?:(?:LOCAL_)?(?:RANK|WORLD_SIZE)|MASTER_(?:ADDR|PORT))\b")
# The working directory leaves the path, as it would for `python folder/script.py`; a checkout of torchlint joins it.
_SERVE = """
import sys
sys.path[:] = [entry for entry in sys.path if entry] + [sys.argv[1]]
from pathlib import Path
from torchlint.runtime.child.server import serve
serve(Path(sys.argv[2]), sys.argv[3] or None)
"""


class Runner:
    """A context manager. The server starts on entry, so that torch loads while the caller lints."""

    def __init__(self, wanted_device: str | None = None) -> None:
        self.wanted_device = wanted_device
        self._numbers = itertools.count(1)
        self._runs: list[RunFolder] = []
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Runner:
        if os.name != "posix":
            raise CannotRun("running a script needs Linux or macOS; on Windows, use WSL")
        with contextlib.ExitStack() as cleanup:
            self._scratch = Path(tempfile.mkdtemp(prefix="torchlint-")).resolve()
            cleanup.callback(shutil.rmtree, self._scratch, ignore_errors=True)
            (self._scratch / "tmp").mkdir()
            log = cleanup.enter_context((self._scratch / "log").open("wb"))
            package_folder = Path(__file__).parents[2]
            command = [sys.executable, "-c", _SERVE, str(package_folder), str(self._scratch), self.wanted_device or ""]
            # In its own session the server does not hear Ctrl-C; this process ends it in good order.
            self._server = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self._environment(),
                start_new_session=True,
                bufsize=0,
            )
            cleanup.enter_context(self._server)
            cleanup.callback(ProcessTree(self._server.pid).kill)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def device(self) -> Hardware:
        """Raises `CannotRun`."""
        ready = self._wait_for(self._scratch / "ready", lambda: None)
        if ready.device is None:
            raise CannotRun(ready.problem)
        device: Hardware = ready.device
        return device

    def run(self, launch: Launch, on_progress: OnProgress = lambda _: None) -> Run:
        """Run in the current working directory. Raises `CannotRun`.

        The first Ctrl-C stops the script and gives an `interrupted` run; a second one raises. The run's files last
        until `discard_runs`, or the end of the runner.
        """
        run = self._run(launch, on_progress)
        if launch.nproc is None and _expects_torchrun(run.exit):
            return self._run(replace(launch, nproc=1), on_progress)
        return run

    def discard_runs(self) -> None:
        while self._runs:
            shutil.rmtree(self._runs.pop().path, ignore_errors=True)

    def _run(self, launch: Launch, on_progress: OnProgress) -> Run:
        folder = RunFolder(self._scratch / str(next(self._numbers)))
        folder.path.mkdir()
        self._runs.append(folder)
        append_record(folder.launch, (launch, self.device, os.getcwd()))
        assert self._server.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # Waiting reports a server that has died.
            self._server.stdin.write(f"{folder.path.name}\n".encode())

        def report_progress() -> None:
            points = (process.timeline.latest() for process in folder.processes())
            on_progress(max(filter(None, points), default=None))

        try:
            run = Run(launch, folder, self._wait_for(folder.exit, report_progress))
        except KeyboardInterrupt:
            append_record(folder.stop, Exit(Ending.STOPPED, "was interrupted"))
            run = Run(launch, folder, self._wait_for(folder.exit, report_progress), interrupted=True)
        if (refusal := first_record(folder.refusal)) is not None:
            raise Uncontained(refusal)
        return run

    def _wait_for(self, path: Path, meanwhile: Callable[[], None]) -> Any:
        for poll in itertools.count():
            is_alive = self._server.poll() is None
            if (record := first_record(path)) is not None:
                return record
            if not is_alive:
                last_words = last_lines(self._scratch / "log")[-1:] or [f"status {self._server.returncode}"]
                raise CannotRun(f"the process that runs the scripts died ({last_words[0]})")
            if poll % _POLLS_PER_PROGRESS == 0:
                meanwhile()
            time.sleep(_POLL_SECONDS)
        raise AssertionError

    def _environment(self) -> dict[str, str]:
        environment = {
            "PYTHONHASHSEED": "0",
            "MPLBACKEND": "agg",  # `plt.show()` would wait for ever.
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # Or each run starts a pool of processes that import torch.
            "TORCH_CPP_LOG_LEVEL": "ERROR",  # Native warnings carry the time, and would differ in every run.
            **os.environ,
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._scratch / "tmp")),
            "TORCHINDUCTOR_CACHE_DIR": str(self._scratch / "compiled"),
            "TRITON_CACHE_DIR": str(self._scratch / "compiled" / "triton"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if self.wanted_device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = "-1"
        return environment


def _expects_torchrun(outcome: Exit) -> bool:
    """Whether the error, or the line that raised it, names a variable that torchrun sets."""
    last_frame = outcome.traceback.rpartition('  File "')[2]
    return outcome.ending is Ending.CRASHED and bool(_TORCHRUN_VARIABLE.search(outcome.cause + last_frame))
