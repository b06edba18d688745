"""What the verifier asks of one run, and the files in which the run answers."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import psutil

Line = tuple[Path, int]


@dataclass(frozen=True)
class Program:
    """A script, and the sources that stand in for files on disk. Paths are resolved."""

    script: Path
    sources: Mapping[Path, bytes] = field(default_factory=dict)
    watched_lines: frozenset[Line] = frozenset()
    import_folders: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Job:
    program: Program
    arguments: tuple[str, ...]
    device: str
    steps: int | None
    timeout: float
    default_to_device: bool = False
    """Make `device` torch's default, for a script that names none."""
    save_gradients: bool = False
    replay_from: Path | None = None
    """The folder of a run that saved its gradients, to step with those."""


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    capacity_bytes: int
    torch_version: str

    @classmethod
    def cpu(cls, torch_version: str) -> Device:
        return cls("cpu", "CPU", psutil.virtual_memory().total, torch_version)


@dataclass(frozen=True)
class Ready:
    """The server's greeting: the device, or why there is none."""

    device: Device | None
    problem: str = ""


class Ending(Enum):
    FINISHED = "finished"
    STOPPED = "stopped"
    OUT_OF_MEMORY = "out of memory"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"


@dataclass(frozen=True)
class Exit:
    ending: Ending
    cause: str = ""

    @property
    def is_clean(self) -> bool:
        return self.ending in (Ending.FINISHED, Ending.STOPPED)


class Point(NamedTuple):
    """The state of a run after a top-level forward call, a backward call or an optimizer step, or at its end."""

    optimizer_steps: int
    forward_calls: int
    peak_bytes: int
    """Since the previous point."""
    live_bytes: int
    allocated_bytes: int
    graph_nodes: int
    """The most since the previous point."""


class RunFolder:
    """Records are streams of pickles, so that a run holds none in memory and a killed one leaves what it had."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.job = path / "job"
        self.stdout = path / "stdout"
        self.stderr = path / "stderr"
        self.timeline = path / "timeline"
        self.step_results = path / "steps"
        self.final_results = path / "final"
        self.reached_lines = path / "reached"
        self.gradients = path / "gradients"
        self.script_exit = path / "script-exit"
        self.process_exit = path / "process-exit"


def append_record(path: Path, record: object) -> None:
    with path.open("ab") as stream:
        stream.write(pickle.dumps(record))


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
