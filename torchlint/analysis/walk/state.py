"""What is known at one point of a walk, and how values and facts are made there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import libcst as cst

from torchlint.analysis import graphs
from torchlint.analysis.facts import (
    Backward,
    Fact,
    Forward,
    Frame,
    GraphOrigin,
    Guard,
    Keeper,
    Loops,
    Slot,
    Source,
    Trace,
    Usage,
    Use,
)
from torchlint.analysis.values import Constant, Data, Grad, Link, Value, ValueKind

V = TypeVar("V", bound=Value)
F = TypeVar("F", bound=Fact)


@dataclass(slots=True)
class Bound:
    value: Value
    loops: Loops


Changes = dict[Slot, Bound]


class Bindings:
    """Variables and attributes. A journal makes a branch cost what it changes, and not what there is."""

    def __init__(self) -> None:
        self.current: Changes = {}
        self._journal: list[tuple[Slot, Bound | None]] = []

    def set(self, slot: Slot, bound: Bound) -> None:
        self._journal.append((slot, self.current.get(slot)))
        self.current[slot] = bound

    def mark(self) -> int:
        return len(self._journal)

    def changes(self, mark: int) -> Changes:
        current = self.current
        return {slot: bound for slot, _ in self._journal[mark:] if (bound := current.get(slot))}

    def overwritten(self, mark: int) -> dict[Slot, list[Value]]:
        """The values with a likely graph that were bound since `mark`, and then replaced."""
        found: dict[Slot, list[Value]] = {}
        for slot, before in self._journal[mark:]:
            if slot in found and before is not None and before.value.suspect:
                found[slot].append(before.value)
            found.setdefault(slot, [])
        return {slot: values for slot, values in found.items() if values}

    def undo(self, mark: int) -> Changes:
        """Go back to `mark`, and return what had changed since."""
        if len(self._journal) <= mark:
            return {}
        changes, current = self.changes(mark), self.current
        for slot, before in reversed(self._journal[mark:]):
            if before is None:
                current.pop(slot, None)
            else:
                current[slot] = before
        del self._journal[mark:]
        return changes


class State:
    frame: Frame

    def __init__(self) -> None:
        self.trace = Trace()
        self.bindings = Bindings()
        self.grad = Grad.ON
        self.loops: Loops = ()
        self.guards: tuple[Guard, ...] = ()
        self.forward: Forward | None = None
        self.autocast: Value | None = None

    def tick(self) -> int:
        trace = self.trace
        trace.clock = clock = trace.clock + 1
        return clock

    def new(self, value: V) -> V:
        trace = self.trace
        value.serial = trace.clock = trace.clock + 1
        value.loops = self.loops
        trace.values.append(value)
        return value

    def link(self, source: Value, target: Value, link: Link) -> None:
        if source is target:
            return
        if target.inputs:
            target.inputs.append((source, link))
        else:
            target.inputs = [(source, link)]
        if source.outputs:
            source.outputs.append((target, link, self.trace.clock))
        else:
            source.outputs = [(target, link, self.trace.clock)]
        if link is not Link.CUT:
            if type(source) is Data and source.computed and type(target) is Data:
                target.computed = True
            if source.suspect and not target.suspect:
                self.suspect(target)

    def suspect(self, value: Value) -> None:
        pending = [value]
        while pending:
            each = pending.pop()
            each.suspect = True
            if each.outputs:
                pending += [target for target, link, _ in each.outputs if link is not Link.CUT and not target.suspect]

    def derive(
        self, sources: Iterable[Value], link: Link, kind: ValueKind = ValueKind.UNKNOWN, operation: str = ""
    ) -> Data:
        """Most values are made here, so it spells out `new` and `link` for a value that nothing comes of yet."""
        result, trace = Data(kind, operation), self.trace
        result.serial = trace.clock = trace.clock + 1
        result.loops = self.loops
        trace.values.append(result)
        result.inputs = []
        for source in sources:
            result.inputs.append((source, link))
            if source.outputs:
                source.outputs.append((result, link, trace.clock))
            else:
                source.outputs = [(result, link, trace.clock)]
            if link is not Link.CUT:
                if type(source) is Data and source.computed:
                    result.computed = True
                if source.suspect:
                    result.suspect = True
        return result

    def unknown(self) -> Data:
        return self.new(Data())

    def plain(self, *sources: Value) -> Data:
        return self.derive(sources, Link.CUT, ValueKind.PLAIN)

    def constant(self, value: object, passed: bool = False) -> Constant:
        return self.new(Constant(value, passed))

    def alias(self, value: Data) -> Data:
        """A node of its own for one use of `value`."""
        result = self.derive([value], Link.SAME, value.kind)
        result.alias_of = value.identity
        return result

    def use(self, value: Value, usage: Usage, detail: Backward | Frame | Keeper | Forward | None = None) -> None:
        use = Use(usage, self.trace.clock, detail, self.forward is not None)
        if value.uses:
            value.uses.append(use)
        else:
            value.uses = [use]

    def record(self, fact: F, node: cst.CSTNode) -> F:
        fact.serial = self.trace.clock = self.trace.clock + 1
        fact.node, fact.frame, fact.loops = node, self.frame, self.loops
        fact.guards, fact.grad = self.guards, self.grad
        self.trace.add(fact)
        return fact

    def start_graph(self, value: Data, source: Source, node: cst.CSTNode, forward: Forward | None = None) -> None:
        if self.grad is not Grad.OFF:
            value.origin = self.record(GraphOrigin(value, source, forward or self.forward), node)
            value.computed = True
            if value.call is None or graphs.is_module(value.call):
                self.suspect(value)

    def bind(self, slot: Slot, value: Value) -> None:
        self.bindings.set(slot, Bound(value, self.loops))

    @contextmanager
    def aside(self, loops: Loops) -> Iterator[None]:
        """Walk code that really ran earlier, in `loops`, whatever the state is now."""
        saved = self.frame, self.grad, self.loops, self.guards, self.forward, self.autocast
        self.grad, self.loops, self.guards, self.forward, self.autocast = Grad.ON, loops, (), None, None
        try:
            yield
        finally:
            self.frame, self.grad, self.loops, self.guards, self.forward, self.autocast = saved
