"""Handing jobs to the server, and owning every process and temporary file that they need."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torchlint.verify.errors import CannotVerify
from torchlint.verify.job import Device, Exit, Job, Line, Point, RunFolder, append_record, first_record, read_records
from torchlint.verify.processes import ProcessTree

_POLL_SECONDS = 0.01
# The working directory leaves the path, as it would for `python folder/script.py`; a checkout of torchlint joins it.
_SERVE = """
import sys
sys.path[:] = [entry for entry in sys.path if entry] + [sys.argv[1]]
from pathlib import Path
from torchlint.verify.child.server import serve
serve(Path(sys.argv[2]), sys.argv[3] or None)
"""


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    exit: Exit

    @cached_property
    def timeline(self) -> list[Point]:
        return list(read_records(self.folder.timeline))

    @property
    def reached_lines(self) -> set[Line]:
        return set(read_records(self.folder.reached_lines))

    @property
    def stderr_tail(self) -> list[str]:
        return _last_lines(self.folder.stderr)


class Runner:
    """A context manager. The server starts on entry, so that torch loads while the caller lints."""

    def __init__(self, wanted_device: str | None = None) -> None:
        self.wanted_device = wanted_device
        self._numbers = itertools.count(1)
        self._runs: list[RunFolder] = []
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Runner:
        with contextlib.ExitStack() as cleanup:
            self._scratch = Path(tempfile.mkdtemp(prefix="torchlint-"))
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
    def device(self) -> Device:
        ready = self._wait_for(self._scratch / "ready", lambda: None)
        if ready.device is None:
            raise CannotVerify(ready.problem)
        device: Device = ready.device
        return device

    def run(self, job: Job, on_progress: Callable[[Point | None], None]) -> Run:
        folder = RunFolder(self._scratch / str(next(self._numbers)))
        folder.path.mkdir()
        self._runs.append(folder)
        append_record(folder.job, job)
        folder.timeline.touch()
        assert self._server.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # Waiting reports a server that has died.
            self._server.stdin.write(f"{folder.path.name}\n".encode())
        with folder.timeline.open("rb") as timeline:
            latest = None

            def report_progress() -> None:
                nonlocal latest
                while True:
                    position = timeline.tell()
                    try:
                        latest = pickle.load(timeline)
                    except (EOFError, pickle.UnpicklingError):
                        timeline.seek(position)
                        return on_progress(latest)

            return Run(folder, self._wait_for(folder.process_exit, report_progress))

    def discard_runs(self) -> None:
        while self._runs:
            shutil.rmtree(self._runs.pop().path, ignore_errors=True)

    def _wait_for(self, path: Path, meanwhile: Callable[[], None]) -> Any:
        while True:
            is_alive = self._server.poll() is None
            if (record := first_record(path)) is not None:
                return record
            if not is_alive:
                last_words = _last_lines(self._scratch / "log")[-1:] or [f"status {self._server.returncode}"]
                raise CannotVerify(f"the process that runs the scripts died ({last_words[0]})")
            meanwhile()
            time.sleep(_POLL_SECONDS)

    def _environment(self) -> dict[str, str]:
        environment = {
            "PYTHONHASHSEED": "0",
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # Deterministic cuBLAS needs it.
            "MPLBACKEND": "agg",  # `plt.show()` would wait for ever.
            **os.environ,
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._scratch / "tmp")),
            "PYTHONDONTWRITEBYTECODE": "1",
            "TORCHDYNAMO_DISABLE": "1",  # Compiled code would swallow the hooks.
            "KINETO_LOG_LEVEL": "6",  # Or the profiler logs every window.
        }
        if self.wanted_device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = "-1"
        return environment


def _last_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as stream:
            stream.seek(max(0, path.stat().st_size - 2000))
            return stream.read().decode(errors="replace").strip().splitlines()[-5:]
    except OSError:
        return []
