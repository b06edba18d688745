"""Abstract objects. Each stands for every object that one place in the program makes, and a value is a set of them."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from torchlint.tables.enums import only_members

if TYPE_CHECKING:
    from torchlint.proofs.state.heap import Memo

Value = frozenset["Object"]
NOTHING: Value = frozenset()


class Key:
    """The cells that no name or position stands for. It is no enum, since their members are slow to look up."""

    ANY = frozenset({"any"})
    """What was stored under a name or index that is not known, and so may be under any."""
    COMPUTED = frozenset({"computed"})
    """The part of that which code in sight stored."""
    ALL = frozenset({"all"})
    """Everything that was stored, under any name or index."""
    NAMES = frozenset({"names"})
    """Always empty. Its readers run again when something is stored under a new name."""
    KEYS = frozenset({"keys"})
    BASES = frozenset({"bases"})
    """Of a class; or of a tensor, those whose memory it shares without their graph."""
    HOOKS = frozenset({"hooks"})
    DISTRIBUTED = frozenset({"distributed"})
    """Not empty if `DistributedDataParallel` wraps a module."""
    INNER = frozenset({"inner"})
    """What a wrapper wraps, an iterator draws from, or a cache remembers."""
    RESULT = frozenset({"result"})
    GRAPH = frozenset({"graph"})
    GRAPHS_INSIDE = frozenset({"graphs inside"})
    """Those of the tensors that a container holds, at any depth."""
    WRITTEN = frozenset({"written"})
    """Not empty if the edited code may change a tensor's memory."""
    EXTENDED = frozenset({"extended"})
    """Not empty if another graph may be added to a tensor's in place."""
    RESHAPED = frozenset({"reshaped"})
    """Not empty if anything may change a tensor in a way that its views do not follow, as assigning `.data` does."""


class Cell:
    __slots__ = ("followers", "readers", "value")

    def __init__(self) -> None:
        self.value = NOTHING
        self.readers: dict[Memo, None] = {}
        self.followers: tuple[Cell, ...] = ()
        """They hold all that this one does."""


class Fields:
    """Views of one object, such as an instance and its `__dict__`, share these."""

    __slots__ = ("cells", "has_escaped")

    def __init__(self) -> None:
        self.cells: dict[Hashable, Cell] = {}
        self.has_escaped = False


@dataclass(eq=False)
class Object(int):
    """It is its serial number, so that sets of objects are quick, and have the same order in every run."""

    serial: int
    fields: Fields = field(init=False, repr=False)
    alone: Value = field(init=False, repr=False)

    def __new__(cls, serial: int, *_: Any) -> Object:
        made = int.__new__(cls, serial)
        made.fields, made.alone = Fields(), frozenset((made,))
        return made


@dataclass(eq=False)
class Unknown(Object):
    """Made by code out of sight. It may be anything."""


@dataclass(eq=False)
class Scalar(Object):
    """A number, a string, None, a shape or anything else that cannot change or hold a tensor."""


@dataclass(eq=False)
class Constant(Scalar):
    value: str | bool | None


@dataclass(eq=False)
class GraphKind(Object):
    """A kind of autograd graph. A tensor's `Key.GRAPH` holds those that it may carry."""


UNKNOWN = Unknown(1).alone
SCALAR = Scalar(2).alone
NONE = Constant(3, None).alone
TRUE = Constant(4, True).alone
FALSE = Constant(5, False).alone
KEPT = GraphKind(6).alone
DROPPED = GraphKind(7).alone
"""The original program has this graph, and the fixed one does not."""
UNTRACKED_VIEW = GraphKind(8).alone
"""Of a view that was made with grad off. Once its base has changed, any operation that is recorded raises."""
FLOATING_TYPE = Scalar(9).alone
OTHER_TYPE = Scalar(10).alone
"""A dtype that is not shown to be a floating one."""
GRAPH_TEXT = Scalar(11).alone
"""Text that has `grad_fn=` in the original program, and not in the fixed one."""
SLICE = Scalar(12).alone
FIRST_SERIAL = 13


@only_members
class ElementKind(Enum):
    """What a tensor's elements are sure to be."""

    FLOATING = auto()
    WHOLE = auto()


@dataclass(eq=False)
class Tensor(Object):
    """It stands for its views too."""

    site: Hashable
    saves: bool = False
    """Every path through its graph starts at an operation that saved tensors."""
    numbers: ElementKind | None = None
    is_spent: bool = False
    """A backward pass has freed them, so another would raise."""


@dataclass(eq=False)
class Collection(Object):
    kind: str
    """`list`, `tuple`, `set`, `dict`, or `record`: a tuple whose items are attributes too."""
    site: Hashable
    length: int | None = None


@dataclass(eq=False)
class Iterator(Object):
    """It draws from its source only when it is iterated over, in the grad mode of that moment."""

    kind: str
    site: Hashable


@dataclass(eq=False)
class Scope(Object):
    """The variables of a module, or of one activation, that other code can reach."""

    path: str
    node: ast.AST | None
    parent: Scope | None
    site: Hashable = None


@dataclass(eq=False)
class Function(Object):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.GeneratorExp
    scope: Scope
    owner: Class | None


@dataclass(eq=False)
class Class(Object):
    node: ast.ClassDef
    scope: Scope


@dataclass(eq=False)
class Instance(Object):
    cls: Class
    site: Hashable


@dataclass(eq=False)
class Super(Object):
    cls: Class
    receivers: Value


@dataclass(eq=False)
class BoundMethod(Object):
    function: Object
    receivers: Value


@dataclass(eq=False)
class BuiltinMethod(Object):
    name: str
    receiver: Object


@dataclass(eq=False)
class TensorMethod(Object):
    name: str
    tensors: Value


@dataclass(eq=False)
class Wrapper(Object):
    """What `property`, `partial`, `torch.no_grad()` and their like make."""

    kind: str
    site: Hashable


@dataclass(eq=False)
class Imported(Object):
    """A module, function or class of a package, by its full name."""

    name: str


@dataclass(eq=False)
class Layer(Object):
    """A module whose class is a package's."""

    name: str
    site: Hashable
    is_in_place: bool = False
    has_fast_path: bool = False


@dataclass(eq=False)
class PackageData(Object):
    """What a package with a table made: an array, a batch, an optimizer, a file. It may act as anything it holds."""

    maker: str
    site: Hashable
    keeps: bool = True
    copies: bool = False


@dataclass(eq=False)
class CommandLine(Object):
    """A parser of the command line, or its namespace."""

    site: Hashable


UNPICKLED = "unpickled"
"""The maker of data that may be an object of any class."""
ROUTINES = (Function, BoundMethod, Wrapper)
"""The project's functions, in each form that they can be passed around in."""


@dataclass
class Arguments:
    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    more_positional: Value = NOTHING
    more_keywords: Value = NOTHING
    """With these two, any number of further arguments may be passed."""
    has_optional_keywords: bool = False

    @classmethod
    def of(cls, *positional: Value) -> Arguments:
        return cls(list(positional))

    @classmethod
    def any_of(cls, value: Value) -> Arguments:
        return cls([], {}, value, value)

    @property
    def everything(self) -> Value:
        if len(self.positional) == 1 and not (self.keywords or self.more_positional or self.more_keywords):
            return self.positional[0]
        return self.more_positional.union(self.more_keywords, *self.positional, *self.keywords.values())

    @property
    def are_known(self) -> bool:
        """Whether each has a value so far."""
        return all(self.positional) and all(self.keywords.values())

    def add(self, value: Value) -> None:
        if self.more_positional:
            self.more_positional |= value
        else:
            self.positional.append(value)

    def get(self, position: int, keyword: str = "") -> Value:
        if position < len(self.positional):
            return self.positional[position]
        return self.keywords.get(keyword, NOTHING) | self.more_positional | self.more_keywords

    def named(self, keyword: str) -> Value:
        return self.keywords.get(keyword, self.more_keywords)

    def after(self, first: Value) -> Arguments:
        return self._with([first, *self.positional])

    def without_first(self) -> Arguments:
        return self._with(self.positional[1:])

    def _with(self, positional: list[Value]) -> Arguments:
        more = self.more_positional, self.more_keywords, self.has_optional_keywords
        return Arguments(positional, self.keywords, *more)


class Selector(NamedTuple):
    """What stands between square brackets."""

    value: Value
    position: int | None = None
    is_slice: bool = False
    has_slices: bool = False
    """As in `x[:, 0]`, which only arrays take."""


def only(value: Iterable[Object], *kinds: type) -> Value:
    return frozenset([each for each in value if isinstance(each, kinds)])


def is_unpickled(held: Object) -> bool:
    return type(held) is PackageData and held.maker == UNPICKLED


def strings(value: Value) -> list[str] | None:
    """The strings that a value is one of, if it is known to be no other."""
    found = [each.value for each in value if type(each) is Constant and isinstance(each.value, str)]
    return found if value and len(found) == len(value) else None


def keys_of(value: Value) -> Sequence[str | None]:
    """The cells that a computed name may stand for. None stands for any."""
    return strings(value) or (None,)


def may_be_true(value: Value) -> bool:
    return bool(value) and not all(type(each) is Constant and not each.value for each in value)
