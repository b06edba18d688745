"""What a profile says. The script's process builds a `Memory` for each device, and the command adds the rest."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, IntEnum
from pathlib import Path
from typing import NamedTuple

from torchlint.lint.diagnostics import Diagnostic

INTERIM_REPORT = "profile"
"""The file in a process's folder that has its memories so far, in case it is killed."""


class Role(IntEnum):
    """What a storage is for. Reports call these the kinds of the peak."""

    PARAMETERS = 0
    GRADIENTS = 1
    OPTIMIZER = 2
    ACTIVATIONS = 3
    OTHER = 4


class Waste(Enum):
    GROWS = "grows"
    IDLE = "idle"
    UNUSED_GRAPH = "unused-graph"


class Place(NamedTuple):
    """A line of the user's code."""

    filename: str
    """As its code object has it, which for a notebook includes the cell."""
    row: int


class LintFinding(NamedTuple):
    path: Path
    diagnostic: Diagnostic


@dataclass(eq=False)
class Cause:
    kind: Waste
    place: Place | None
    """The line that made it; None if no code of the user's was on the stack."""
    holder: str | None
    bytes: int
    saving: int
    """How much lower the peak is when the run is replayed without it."""
    problem: str
    remedy: str
    bytes_per_step: int = 0
    graph_nodes: int = 0
    families: tuple[str, ...] = ()
    """The prefixes of the lint codes that can describe it, likeliest first."""
    places: frozenset[Place] = frozenset()
    """Every line that was on the stack when a part of it was made."""
    places_nearby: frozenset[Place] = frozenset()
    """For a graph, or what a library holds, the other lines of those functions: the setting at fault may be there."""
    curve: list[int] = field(default_factory=list)
    """Its bytes at each point of the `Curve`."""
    finding: LintFinding | None = None

    @property
    def message(self) -> str:
        return f"{self.problem}; {self.remedy}"


@dataclass
class PeakLine:
    place: Place
    bytes: int
    within: str | None
    """The module or library function that allocated most of it, when the line only calls that."""
    holder: str | None
    operator: str = ""
    """The one that allocated most of it."""
    finding: LintFinding | None = None


class Lever(NamedTuple):
    """A trade that lowers a peak with no waste in it."""

    name: str
    saving: int


@dataclass
class Peak:
    bytes: int
    roles: dict[Role, int]
    lines: list[PeakLine]
    place: Place | None = None
    """The line that was running."""
    in_backward: bool = False
    step: int = 0
    untracked: int = 0
    """What the allocator held beyond the tensors, such as scratch space inside operators. It is part of `OTHER`."""
    levers: list[Lever] = field(default_factory=list)


@dataclass
class Curve:
    """The highest moment in each of some hundred equal stretches of the run."""

    operators: list[int]
    """How many operators had run."""
    steps: list[int]
    roles: dict[Role, list[int]]


@dataclass(frozen=True)
class FailedAllocation:
    """The allocation that failed."""

    operator: str
    inputs: str
    place: Place | None
    within: str | None
    bytes: int | None
    in_backward: bool = False
    in_eval_mode: bool = False
    """Of the model that was running."""


@dataclass
class Memory:
    """The tensors of one kind of device."""

    peak: Peak
    causes: list[Cause]
    curve: Curve
    request: FailedAllocation | None = None
    """If there is one, `peak` is what was alive when it failed."""
    allocated: int = 0
    """Over the whole run, however soon it was released."""
    turnover: list[PeakLine] = field(default_factory=list)
    """The lines that allocated most of that."""
    doubts: list[Cause] = field(default_factory=list)
    """Too small, or too likely to be needed, to be called causes unless lint has a major finding for them."""


class MadeUp(NamedTuple):
    """A line where a dry run's made-up value decided a `kind`: "branch" or "shape"."""

    kind: str
    place: Place
    library: str | None
    """The module that asked, if the line only calls it."""


@dataclass(frozen=True)
class Fit:
    """The outcome of a search for the largest number that fits."""

    number: int | None
    shown: int
    """The number of the run that the profile is of."""
    margin: int
    peaks: dict[int, int | None]
    """Of each number that was tried; None where the run showed nothing."""
    reason: str | None
    """Why there is no such number, or why the next is out, unless it is only for its peak."""


@dataclass
class Profile:
    """One process of one run."""

    name: str
    """The script or module, as the user wrote it."""
    device: str
    device_name: str
    ended: str
    memory: Memory
    steps: int = 0
    step_unit: str = "step"
    host: Memory | None = None
    """The tensors on the CPU, when `device` is another."""
    rank: int | None = None
    process: str | None = None
    """Its name, if the run had several."""
    failure: str | None = None
    traceback: str | None = None
    was_interrupted: bool = False
    estimate: bool = False
    made_up: list[MadeUp] = field(default_factory=list)
    fit: Fit | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        """The script made no tensor on the device, so its peak of 0 is within no budget."""
        return not self.memory.peak.bytes

    @property
    def causes(self) -> list[Cause]:
        return self.memory.causes + (self.host.causes if self.host else [])
