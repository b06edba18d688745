"""What a walk over the code records. Rules are queries over these facts."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from operator import attrgetter
from typing import NamedTuple, TypeVar

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import ClassDefinition, File, Procedure
from torchlint.analysis.summaries import Summary
from torchlint.analysis.values import Data, Grad, Value
from torchlint.tables.enums import only_members

FEW_ITERATIONS = 4


class Guard(NamedTuple):
    """A condition that has to be true, or false, for the code to run."""

    test: cst.CSTNode
    holds: bool

    def excludes(self, other: Guard) -> bool:
        """Whether the two ask the same, and want opposite answers."""
        return self.holds != other.holds and syntax.same(self.test, other.test)

    @property
    def excludes_training(self) -> bool:
        test, holds = self
        if type(test) is cst.UnaryOperation and type(test.operator) is cst.Not:
            return Guard(test.expression, not holds).excludes_training
        if type(test) is cst.BooleanOperation:
            return Guard(test.left, holds).excludes_training or Guard(test.right, holds).excludes_training
        return not holds and syntax.dotted(test) == "self.training"


@dataclass(eq=False)
class Frame:
    """One activation of a function. `values` has each expression's value, and `extents` when it ran."""

    procedure: Procedure
    serial: int
    caller: Frame | None
    call: cst.CSTNode | None
    closure: Frame | None
    loops: Loops
    guards: tuple[Guard, ...]
    receiver: Value | None = None
    # It was walked only to learn what an attribute or a global holds.
    is_setup: bool = False
    # Nothing in sight calls it: it was handed to unseen code, or never used.
    is_speculative: bool = False
    end: int = 0
    grad: Grad = Grad.ON
    result: Value | None = None
    values: dict[cst.CSTNode, Value] = field(default_factory=dict)
    extents: dict[cst.CSTNode, range] = field(default_factory=dict)
    children: list[Frame] = field(default_factory=list)
    outer_names: dict[str, Frame] = field(default_factory=dict)

    @property
    def extent(self) -> range:
        return range(self.serial, self.end)

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller

    def descendants(self) -> Iterator[Frame]:
        pending = self.children[::-1]
        while pending:
            yield (child := pending.pop())
            pending += child.children[::-1]


# A variable of a frame, or an attribute of an object.
Slot = tuple[Frame | Value, str]


@dataclass(eq=False)
class Carried:
    """A variable or attribute that an iteration reads before it writes it."""

    head: Value
    first: Value | None
    next: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """A loop or comprehension. One without a node stands for repeated calls of the function that was walked."""

    node: cst.CSTNode | None
    frame: Frame
    serial: int
    guards: tuple[Guard, ...] = ()
    iterable: Value | None = None
    length: int | None = None
    end: int = 0
    assigned: set[str] = field(default_factory=set)
    targets: list[Value] = field(default_factory=list)
    carried: dict[Slot, Carried] = field(default_factory=dict)

    @property
    def extent(self) -> range:
        return range(self.serial, self.end)

    @property
    def is_short(self) -> bool:
        return self.length is not None and self.length <= FEW_ITERATIONS


Loops = tuple[Loop, ...]


@dataclass(eq=False)
class Fact:
    """Something that happened at `node`, and the state in which it did."""

    serial: int = field(init=False)
    node: cst.CSTNode = field(init=False)
    frame: Frame = field(init=False)
    loops: Loops = field(init=False)
    guards: tuple[Guard, ...] = field(init=False)
    grad: Grad = field(init=False)

    def site_in(self, frame: Frame) -> cst.CSTNode | None:
        """The node of `frame` under which this happened."""
        if self.frame is frame:
            return self.node
        return next((inner.call for inner in self.frame.stack() if inner.caller is frame), None)


@dataclass(eq=False)
class Forward(Fact):
    """A call of a module, or of something unknown that may turn out to be one."""

    module: Value
    inputs: list[Value]
    outer: Forward | None
    picked_in: Loops
    in_eval: bool
    is_frozen: bool
    autocast: Value | None
    is_checkpointed: bool
    name: str = ""
    masked: bool = False
    # It stands for a walk of the module's forward.
    summary: Summary | None = None
    result: Value | None = None
    end: int = 0

    @property
    def extent(self) -> range:
        return range(self.serial, self.end)


@only_members
class Source(Enum):
    FORWARD = auto()
    PARAMETER = auto()  # An operation on a leaf that requires grad.
    INPUT = auto()  # An argument of a `forward` whose caller is not in sight.
    BACKPROPAGATED = auto()  # Something unseen made it, and a backward shows that it has a graph.


@dataclass(eq=False)
class GraphOrigin(Fact):
    """Where a graph starts."""

    value: Data
    source: Source
    forward: Forward | None = None
    is_guess: bool = False


@dataclass(eq=False)
class Backward(Fact):
    """`backward` or `autograd.grad`. It `frees` the graph unless told to keep it."""

    roots: list[Value]
    frees: bool
    creates_graph: bool = False


@only_members
class Storing(Enum):
    ACCUMULATE = auto()
    COLLECT = auto()
    INDEX = auto()


@dataclass(eq=False)
class Store(Fact):
    """`stored` goes into `holder`, which was made in the loops `since`. Only the holder reaches `stored`."""

    how: Storing
    target: cst.BaseExpression | None
    source: cst.BaseExpression
    holder: Value
    stored: Value
    since: Loops
    key: Value | None = None
    slot: Slot | None = None
    # The total is not named on the right-hand side: it comes by way of a temporary, a helper or a comprehension.
    is_indirect: bool = False
    # What `holder[-1]` gave right afterwards: the value itself, which bypasses `stored`.
    read_back: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class Assignment(Fact):
    """An attribute is set, or a holder is emptied or given a new start."""

    owner: Frame | Value
    name: str
    value: Value | None


@dataclass(eq=False)
class ModeChange(Fact):
    """`eval()` or `train(mode)`. `training` is None where it depends on `flag`."""

    module: Value
    training: bool | None
    flag: cst.BaseExpression | None = None


@dataclass(eq=False)
class OptimizerCall(Fact):
    """`step` or `zero_grad`."""

    name: str


@dataclass(eq=False)
class UnseenCall(Fact):
    """A call that was not followed."""

    name: str
    receiver: Value | None
    arguments: list[Value]
    result: Data
    procedure: Procedure | None = None
    # The object whose method or attribute was called, where that does not let the object escape.
    owner: Value | None = None


@dataclass(eq=False)
class NeedsGradMode(Fact):
    """A sign that gradients are taken out of sight: a backward hook, or a transform such as `jacrev`."""


@dataclass(eq=False)
class IdleSwitch(Fact):
    """A grad switch that is made and never entered."""

    switch: cst.CSTNode


@dataclass(eq=False)
class Read(Fact):
    """An attribute or a global is read. What other calls left in it goes wherever `value` goes."""

    owner: Value | File
    name: str
    value: Value


@only_members
class Usage(IntEnum):
    BACKWARD = auto()
    INSPECTED = auto()  # `.grad`, `retain_grad`, a tensor hook.
    ESCAPED = auto()  # Unseen code may keep it or backpropagate it.
    TRAINED_ON = auto()  # Beside that: going by its name, the unseen code takes gradients.
    PASSED = auto()  # Unseen code computes a result from it.
    CONSUMED = auto()  # Turned into numbers, or detached.
    SHOWN = auto()  # Printed, logged or saved.
    NUMPY = auto()  # `.numpy()`, which fails on a tensor that has a graph.
    RETURNED = auto()
    KEPT = auto()  # Left in an attribute or a global for later calls.


class Keeper(NamedTuple):
    name: str
    owner: ClassDefinition | File | None
    is_buffer: bool = False


@dataclass(slots=True)
class Use:
    usage: Usage
    serial: int
    detail: Backward | Frame | Keeper | Forward | None
    # In a module's own code, which is trusted as far as that of a module out of sight.
    is_internal: bool


F = TypeVar("F", bound=Fact)


class Trace:
    """Everything that one walk from one entry point recorded."""

    def __init__(self) -> None:
        self.root: Frame
        self.clock = 0
        self.values: list[Value] = []
        self.loops: list[Loop] = []
        # When code was walked that really ran earlier, to learn what an attribute holds.
        self.setups: list[range] = []
        self.backpropagated: set[Value] | None = None
        self._facts: dict[type[Fact], list[Fact]] = defaultdict(list)

    def release(self) -> None:
        """Break the trace's cycles, so that it is freed at once: the collector would take several times as long."""
        frames = {fact.frame for facts in self._facts.values() for fact in facts}
        for each in (*self.values, *self.loops, *frames, *self.root.descendants(), self.root, *self.all(Forward), self):
            each.__dict__.clear()

    def add(self, fact: Fact) -> None:
        self._facts[type(fact)].append(fact)

    def all(self, kind: type[F]) -> list[F]:
        return self._facts[kind]  # type: ignore[return-value]

    def during(self, kind: type[F], extent: range) -> list[F]:
        return [fact for fact in _during(self.all(kind), extent) if not fact.frame.is_setup]

    def values_during(self, extent: range) -> Sequence[Value]:
        return _during(self.values, extent)


T = TypeVar("T", bound=Fact | Value)
_SERIAL = attrgetter("serial")


def _during(items: list[T], extent: range) -> list[T]:
    first = bisect_left(items, extent.start, key=_SERIAL)
    return items[first : bisect_left(items, extent.stop, key=_SERIAL)]


def common_loops(left: Loops, right: Loops) -> Loops:
    depth = 0
    while depth < len(left) and depth < len(right) and left[depth] is right[depth]:
        depth += 1
    return left[:depth]
