"""What every object may hold, and the work that is left until that stops growing."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

from torchlint.proofs.state.objects import (
    FIRST_SERIAL,
    KEPT,
    NOTHING,
    SCALAR,
    UNKNOWN,
    BoundMethod,
    BuiltinMethod,
    Cell,
    Collection,
    Constant,
    Key,
    Object,
    PackageData,
    Super,
    Tensor,
    TensorMethod,
    Unknown,
    Value,
    is_unpickled,
)

P = ParamSpec("P")
T = TypeVar("T", bound=Object)
_DERIVED = frozenset({Key.BASES, Key.GRAPHS_INSIDE})
_MAX_STRINGS = 12
_PASSIVE = (Collection, PackageData, Tensor)


@dataclass(eq=False)
class Task:
    """Code that is interpreted again whenever a cell that it read has grown."""

    run: Callable[[Any], object]
    is_due: bool = field(default=True, init=False)
    has_run: bool = field(default=False, init=False)


@dataclass(eq=False, slots=True)
class Memo:
    """What one part of a task gave. It holds for the same inputs, until a cell that it read has grown."""

    task: Task | None
    """None for the answer to a question about the heap, which has readers of its own."""
    inputs: object = None
    variables: dict[str, Value | None] = field(default_factory=dict)
    """The local variables that it read."""
    result: Any = None
    is_stale: bool = False
    readers: dict[Memo, None] = field(default_factory=dict)


class Heap:
    """A cell only ever grows, and has no order: it holds all that is stored there at any time."""

    def __init__(self) -> None:
        self.objects: dict[Hashable, Any] = {}
        self.due: deque[Task] = deque()

    def make(self, kind: Callable[Concatenate[int, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The one object of this kind with these arguments, which must be positional."""
        key = (kind, *args)
        made: T | None = self.objects.get(key)
        if made is None:
            made = self.objects[key] = kind(FIRST_SERIAL + len(self.objects), *args, **kwargs)
        return made

    def add(self, holder: Object, key: Hashable, value: Value) -> bool:
        """Whether the cell grew."""
        cell = holder.fields.cells.get(key) or cell_of(holder, key)
        if value <= cell.value or not (fresh := _fresh(cell.value, value)):
            return False
        if cell.readers or cell.followers:
            self._grow(cell, fresh)
        else:
            cell.value = cell.value | fresh if cell.value else fresh
        if key is Key.ALL and (inside := holder.fields.cells.get(Key.GRAPHS_INSIDE)):
            self._collect(inside, fresh)
        return True

    def _grow(self, cell: Cell, value: Value) -> None:
        pending = [cell]
        for each in pending:
            if not value <= each.value:
                each.value |= value
                if each.readers:
                    self.wake(each)
                pending += each.followers

    def wake(self, changed: Cell | Memo) -> None:
        for reader in changed.readers:
            if reader.task:
                self.schedule(reader.task)
            elif not reader.is_stale:
                self.wake(reader)
            reader.is_stale = True
        changed.readers.clear()

    def graphs_inside(self, holder: Collection | PackageData) -> Cell:
        """It is kept up to date, so that its readers need not look again at each thing that is put in."""
        inside = holder.fields.cells.get(Key.GRAPHS_INSIDE)
        if inside is None:
            inside = cell_of(holder, Key.GRAPHS_INSIDE)
            self._collect(inside, cell_of(holder, Key.ALL).value | holder.alone)
        return inside

    def _collect(self, inside: Cell, held: Value) -> None:
        for each in held:
            if type(each) is Unknown or is_unpickled(each):
                self._grow(inside, KEPT)
            if type(each) is Tensor:
                source = cell_of(each, Key.GRAPH)
            elif type(each) is Collection or type(each) is PackageData:
                source = self.graphs_inside(each)
            else:
                continue
            source.followers += (inside,)
            self._grow(inside, source.value)

    def schedule(self, task: Task) -> None:
        if not task.is_due:
            task.is_due = True
            self.due.append(task)

    @staticmethod
    def run(task: Task) -> None:
        task.is_due, task.has_run = False, True
        task.run(task)


def _fresh(old: Value, new: Value) -> Value:
    """What `new` adds to `old`. Past a few strings, any scalar stands for the rest."""
    if not old and len(new) == 1:
        return new
    fresh = new - old
    if old >= UNKNOWN or fresh >= UNKNOWN:  # What has escaped is among the things that it may be.
        fresh = frozenset([each for each in fresh if not (each.fields.has_escaped and type(each) in _PASSIVE)])
    if not old >= SCALAR and len(old) + len(fresh) <= _MAX_STRINGS:
        return fresh
    texts = [each for each in fresh if type(each) is Constant and type(each.value) is str]
    return fresh.difference(texts) | (SCALAR - old) if texts else fresh


def join(into: dict[str, Value], other: dict[str, Value]) -> bool:
    """Whether `into` grew."""
    grew = False
    for name, value in other.items():
        old = into.get(name)
        if old is None:
            into[name], grew = value, True
        elif old is not value and not value <= old and (fresh := _fresh(old, value)):
            into[name], grew = old | fresh, True
    return grew


def cell_of(holder: Object, key: Hashable) -> Cell:
    cells = holder.fields.cells
    cell = cells.get(key)
    if cell is None:
        cell = cells[key] = Cell()
    return cell


def named_cells(holder: Object) -> dict[str, Value]:
    return {key: cell.value for key, cell in holder.fields.cells.items() if isinstance(key, str) and cell.value}


def contents(holder: Object) -> Value:
    """Everything that can be got out of `holder`, as it is now."""
    found = NOTHING.union(*[cell.value for key, cell in holder.fields.cells.items() if key not in _DERIVED])
    if type(holder) is BoundMethod or type(holder) is Super:
        return found | holder.receivers
    if type(holder) is TensorMethod:
        return found | holder.tensors
    return found | holder.receiver.alone if type(holder) is BuiltinMethod else found


def is_marked(holder: Object, key: Hashable) -> bool:
    cell = holder.fields.cells.get(key)
    return cell is not None and bool(cell.value)
