"""What a run answers, and the files in which it does so. A killed run leaves what it had."""

from __future__ import annotations

import os
import pickle
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

_POINT = struct.Struct("8q")
_open_unshielded = partial(os.open, flags=os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode=0o600)


@dataclass(frozen=True)
class Hardware:
    kind: str
    name: str
    capacity_bytes: int
    torch_version: str

    @classmethod
    def cpu(cls, torch_version: str) -> Hardware:
        return cls("cpu", "CPU", os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), torch_version)


@dataclass(frozen=True)
class Ready:
    """The server's greeting: the device, or why there is none."""

    device: Hardware | None
    problem: str = ""


class Ending(Enum):
    FINISHED = "finished"
    STOPPED = "stopped"
    OUT_OF_MEMORY = "out-of-memory"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"


@dataclass(frozen=True)
class Exit:
    ending: Ending
    cause: str = ""
    """Completes "the script ...", as in "crashed at train.py:5 (KeyError: 'x')"."""
    traceback: str = ""
    """As Python would print it, without torchlint's frames."""

    @property
    def is_clean(self) -> bool:
        return self.ending in (Ending.FINISHED, Ending.STOPPED)


class Reading(NamedTuple):
    """Tensor bytes, counted from the start of a meter."""

    peak_bytes: int = 0
    """Since the previous reading."""
    live_bytes: int = 0
    allocated_bytes: int = 0


class Point(NamedTuple):
    """A process after a top-level forward call, a backward call or an optimizer step, or at its end."""

    optimizer_steps: int = 0
    forward_calls: int = 0
    peak_bytes: int = 0
    """Since the previous point."""
    live_bytes: int = 0
    allocated_bytes: int = 0
    host: Reading = Reading()
    """Tensors in host memory, where the device is a GPU."""

    @property
    def steps(self) -> int:
        return self.optimizer_steps or self.forward_calls

    @property
    def step_unit(self) -> str:
        return "optimizer step" if self.optimizer_steps else "forward call"


class Timeline:
    """Points of one size, so that the latest is found without reading the others."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, point: Point) -> None:
        _append(self._path, _POINT.pack(*point[:-1], *point.host))

    def __iter__(self) -> Iterator[Point]:
        return self._from(0)

    def latest(self) -> Point | None:
        size = self._path.stat().st_size if self._path.exists() else 0
        return next(self._from(max(0, size // _POINT.size - 1)), None)

    def _from(self, index: int) -> Iterator[Point]:
        if self._path.exists():
            with self._path.open("rb") as stream:
                stream.seek(index * _POINT.size)
                while len(data := stream.read(_POINT.size)) == _POINT.size:
                    steps, calls, peak, live, allocated, *host = _POINT.unpack(data)
                    yield Point(steps, calls, peak, live, allocated, Reading(*host))


class ProcessFolder:
    """Listeners may keep files of their own in `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity = path / "identity"
        self.stdout = path / "stdout"
        self.stderr = path / "stderr"
        self.timeline = Timeline(path / "timeline")
        self.ending = path / "ending"
        """Appears when the listeners begin their reports."""
        self.reports = path / "reports"
        self.exit = path / "exit"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.launch = path / "launch"
        self.log = path / "log"
        """What torchrun's launcher and data loaders' workers print."""
        self.reached_lines = path / "reached"
        self.loaded_files = path / "loaded"
        self.notes = path / "notes"
        self.written = path / "written"
        """The files that the script wrote, each under its absolute path."""
        self.journal = path / "journal"
        self.exempt = path / "exempt"
        """The folders that the script may change: the temporary one, and download caches."""
        self.refusal = path / "refusal"
        self.stop = path / "stop"
        """Holds the `Exit` with which the run is asked to end."""
        self.failures = path / "failures"
        """The exits of processes that did not end well, in the order in which they came."""
        self.exit = path / "exit"

    def process(self, name: str) -> ProcessFolder:
        return ProcessFolder(self.path / "processes" / name)

    def processes(self) -> list[ProcessFolder]:
        paths = sorted(self.path.glob("processes/*"), key=lambda path: (len(path.name), path.name))
        return [ProcessFolder(path) for path in paths]


class Identity(NamedTuple):
    pid: int
    rank: int | None


def append_record(path: Path, record: object) -> None:
    _append(path, pickle.dumps(record))


def read_records(path: Path) -> Iterator[Any]:
    """The complete records in `path`; none if it does not exist."""
    try:
        with path.open("rb") as stream:
            while True:
                yield pickle.load(stream)
    except (FileNotFoundError, EOFError, pickle.UnpicklingError):
        return


def first_record(path: Path) -> Any:
    return next(read_records(path), None)


def _append(path: Path, data: bytes) -> None:
    """In one call of the system, so that the records of several processes do not mix."""
    descriptor = _open_unshielded(os.fspath(path))
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)
