"""Abstract values. They are also the nodes of a flow graph, along which graphs go forward and need goes back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, Any

from torchlint.project.lazy import cached_property
from torchlint.tables.enums import only_members

if TYPE_CHECKING:
    import libcst as cst

    from torchlint.analysis.definitions import ClassDefinition, Procedure
    from torchlint.analysis.facts import Forward, Frame, GraphOrigin, Guard, Loops, Store, Use
    from torchlint.analysis.resolver import Lineage, Package


@only_members
class Link(IntEnum):
    """How one value comes from another."""

    SAME = auto()  # It is that value, or holds it.
    OPERATION = auto()  # A differentiable operation.
    GUESS = auto()  # Probably differentiable, going by a name or a convention.
    MAYBE = auto()  # Through code that cannot be seen: enough for need, not for a finding.
    CUT = auto()  # The data goes on, the graph does not.


@only_members
class ValueKind(Enum):
    TENSOR = auto()
    PLAIN = auto()  # A number, a string, an array: anything that has no graph.
    UNKNOWN = auto()


@only_members
class Grad(Enum):
    ON = auto()
    OFF = auto()
    DEPENDS = auto()  # On in some runs, or on purpose: `set_grad_enabled(training)`, `enable_grad()`.
    UNSURE = auto()  # Possibly off in every run, or meant to be.


@only_members
class Mark(IntEnum):
    """What the code shows about a value, by the way that it uses it."""

    MODULE = auto()
    MOVED = auto()  # `.to(device)` or `.cuda()`.
    EVAL = auto()
    FROZEN = auto()
    THAWED = auto()
    OPTIMIZER = auto()
    OPTIMIZED = auto()
    PARAMETER = auto()  # A leaf that requires grad.
    DIFFERENTIATED = auto()  # An input that the code asks gradients for.
    BUFFER = auto()
    EVERY = auto()  # Stands for each parameter or child of its parent.
    TENSOR = auto()  # It has a tensor's methods, as an array may too.
    BACKPROPAGATED = auto()
    ARGUMENT = auto()  # Passed in by a caller that is not in sight.
    DISTRIBUTED = auto()
    VOLATILE = auto()
    DETACHED = auto()  # In place.
    METRIC = auto()
    ENTRIES = auto()  # The keys, values or items of a dict.


_NO_ENTRIES: Any = ()


class Value:
    """`serial` orders values and facts in time; `loops` are those in which the value was made."""

    # Defaults are on the classes, since most values keep them and a walk makes very many values.
    serial = 0
    loops: Loops = ()
    marks: frozenset[Mark] = frozenset()
    # The module that it belongs to, or the value that it is a part or a view of.
    parent: Value | None = None
    alias_of: Value | None = None
    # It probably has a graph, or holds something that has. This only steers which calls are followed.
    suspect = False
    # Many values never get one, so each list is made with its first entry.
    inputs: list[tuple[Value, Link]] = _NO_ENTRIES
    outputs: list[tuple[Value, Link, int]] = _NO_ENTRIES
    uses: list[Use] = _NO_ENTRIES

    @property
    def identity(self) -> Value:
        """The one value that this is known to be another name for."""
        return self.alias_of or self

    def mark(self, mark: Mark) -> None:
        identity = self.alias_of or self
        if mark not in identity.marks:
            identity.marks |= {mark}

    def unmark(self, mark: Mark) -> None:
        self.identity.marks -= {mark}

    def has(self, mark: Mark) -> bool:
        return mark in (self.alias_of or self).marks

    def ancestry(self) -> list[Value]:
        """This value and its parents."""
        chain = [self.alias_of or self]
        while (parent := chain[-1].parent) is not None and (parent := parent.alias_of or parent) not in chain:
            chain.append(parent)
        return chain

    @property
    def is_given(self) -> bool:
        """Whether it is, or is part of, an argument from a caller that is not seen."""
        return any(owner.has(Mark.ARGUMENT) for owner in self.ancestry())

    @property
    def is_frozen(self) -> bool:
        for owner in self.ancestry():
            if Mark.FROZEN in owner.marks or Mark.THAWED in owner.marks:
                return Mark.FROZEN in owner.marks
        return False


class Data(Value):
    """A tensor, a plain value, or something unknown."""

    origin: GraphOrigin | None = None
    # Set where a backward shows that it has a graph.
    witness: GraphOrigin | None = None
    # The call of something unknown that returned it.
    call: Forward | None = None
    # It is what something unseen with the name of a loss returned.
    is_loss = False
    # Whether a call that could build a graph lies upstream.
    computed = False
    # The full name of the foreign function or class that returned it.
    maker = ""
    operation = ""
    # For a running total, the loops around its first value.
    since: Loops | None = None

    def __init__(self, kind: ValueKind = ValueKind.UNKNOWN, operation: str = "") -> None:
        self.kind = kind
        self.operation = operation

    @cached_property
    def parts(self) -> dict[object, Value]:
        return {}


class Constant(Data):
    """A literal. Only one that was `passed` as an argument decides a branch: the others are settings to be edited."""

    def __init__(self, value: object, passed: bool = False) -> None:
        self.kind = ValueKind.PLAIN
        self.value = value
        self.passed = passed


class Cell:
    """What a container holds under one key, at any time."""

    __slots__ = ("handed_out", "node", "values")

    def __init__(self, node: Data) -> None:
        self.node = node
        self.values: list[Value] = []
        self.handed_out: list[Value] = []


ANY_KEY = object()


class Container(Value):
    """A list, tuple, set, deque or dict. Values under keys that are not known go under `ANY_KEY`."""

    names: tuple[str, ...] = ()
    # The tuples of different lengths that it is one of.
    variants: Sequence[Value] = ()
    default: Value | None = None
    bound: int | None = None
    # Whatever else may be in it, put there by code that was not followed.
    unknown_contents: Data | None = None
    shuffled = False
    # The last append, until anything else is put in.
    newest: Store | None = None
    yielded_in: Loops = ()
    # A generator, whose code runs in the grad mode of whoever iterates over it.
    is_lazy = False
    is_read = False
    # Its entries have been overwritten, so what it once held proves nothing.
    is_overwritten = False
    # A `Counter`, whose `update` adds to the entries.
    is_counter = False

    def __init__(self, kind: str, length: int | None = None) -> None:
        self.kind = kind
        self.length = length
        self.cells: dict[object, Cell] = {}
        self.aliases: list[Container] = []

    def key_of_field(self, name: str) -> object:
        return self.names.index(name) if name in self.names else name

    @property
    def contents(self) -> list[Value]:
        return [value for cell in self.cells.values() for value in cell.values]


class Layer(Value):
    """A module from torch or a library of models."""

    def __init__(self, name: str, children: list[Value] | None = None) -> None:
        self.name = name
        self.children = children or []
        self.made_with: Arguments | None = None
        self.parts: dict[object, Value] = {}


@dataclass
class Arguments:
    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    # From `*values` and `**values`, where their length or keys are not known.
    spread: list[Value] = field(default_factory=list)

    @property
    def values(self) -> list[Value]:
        return (
            [*self.positional, *self.keywords.values(), *self.spread]
            if self.keywords
            else self.positional + self.spread
        )

    def get(self, position: int, *names: str) -> Value | None:
        if 0 <= position < len(self.positional):
            return self.positional[position]
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        return None

    def after(self, count: int) -> Arguments:
        return Arguments(self.positional[count:], self.keywords, self.spread)


class Instance(Value):
    """An object of one of the project's classes."""

    def __init__(self, lineage: Lineage, closure: Frame | None = None) -> None:
        self.lineage = lineage
        self.closure = closure
        self.made_with: Arguments | None = None
        self.made_under: tuple[Guard, ...] = ()
        # `__init__` runs when an attribute is first needed, and `fields` keeps what it assigned.
        self.pending = False
        self.prepared: set[Procedure] = set()
        self.fields: dict[str, Value] = {}
        self.parts: dict[object, Value] = {}
        self.unknown_contents: Data | None = None
        # It stands for several objects, so an assignment does not replace what an attribute held.
        self.shared = False


class Function(Value):
    def __init__(
        self,
        procedure: Procedure,
        closure: Frame | None = None,
        receiver: Value | None = None,
        bound: Arguments | None = None,
    ) -> None:
        self.procedure = procedure
        self.closure = closure
        self.receiver = receiver
        self.bound = bound
        # The mode that a switch has wrapped it in: `torch.no_grad()(function)`.
        self.grad: Grad | None = None


class Class(Value):
    def __init__(self, definition: ClassDefinition, closure: Frame | None = None) -> None:
        self.definition = definition
        self.closure = closure


class RecordClass(Value):
    """A class made by `namedtuple`."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names


class Foreign(Value):
    """Something from outside the project, by its full name."""

    def __init__(self, name: str) -> None:
        self.name = name


class ProjectModule(Value):
    """One of the project's own modules."""

    def __init__(self, package: Package) -> None:
        self.package = package


class Switch(Value):
    """A context manager. `grad` is the mode inside it, or None where it leaves the mode alone."""

    def __init__(self, grad: Grad | None, node: cst.CSTNode | None = None, autocast: bool = False) -> None:
        self.grad = grad
        self.node = node
        self.autocast = autocast
        # `set_grad_enabled` switches when it is made, and on exit restores the mode from before that.
        self.restores: Grad | None = None


class Choice(Value):
    """One of several modules, objects or functions, picked in `loops`."""

    def __init__(self, options: list[Value]) -> None:
        self.options = options
