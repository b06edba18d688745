"""Branches, loops and `with` blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import File
from torchlint.analysis.facts import Guard, IdleSwitch, Loop, Loops
from torchlint.analysis.values import (
    Choice,
    Constant,
    Container,
    Data,
    Function,
    Grad,
    Instance,
    Link,
    Switch,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import assignments, containers, iteration, narrowing, scopes
from torchlint.analysis.walk.state import Bound, Changes
from torchlint.tables import names

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker


@dataclass
class Exits:
    """The ways out of a loop's body, or of a function, that have been met so far."""

    mark: int
    continues: list[Changes] = field(default_factory=list)
    breaks: list[Changes] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)
    grad_at_yield: Grad | None = None
    yielded_in: Loops = ()


def either_mode(modes: Sequence[Grad]) -> Grad:
    if len(set(modes)) == 1:
        return modes[0]
    return Grad.UNSURE if Grad.UNSURE in modes else Grad.DEPENDS


class Branches:
    """Alternatives that all start from the state of now."""

    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        self._start = walker.tick()
        self._grad = walker.grad
        self._ends: list[Changes] = []
        self._modes: list[Grad] = []

    def run(self, body: Sequence[cst.CSTNode], guard: Guard | None = None, known: Sequence[Guard] = ()) -> bool:
        walker, mark, guards = self._walker, self._walker.bindings.mark(), self._walker.guards
        walker.guards = (*guards, guard) if guard else guards
        for test, holds in known:
            narrowing.narrow(walker, test, holds)
        alive = walker.block(body)
        self.add(walker.bindings.undo(mark), alive)
        walker.guards = guards
        return alive

    def add(self, changes: Changes, alive: bool = True) -> None:
        if alive:
            self._ends.append(changes)
            self._modes.append(self._walker.grad)
        self._walker.grad = self._grad

    def merge(self) -> bool:
        if self._ends:
            scopes.merge(self._walker, self._ends, self._start)
            self._walker.grad = either_mode(self._modes)
        return bool(self._ends)


def truth(value: Value) -> bool | None:
    return bool(value.value) if type(value) is Constant and value.passed else None


def decide(walker: Walker, test: cst.BaseExpression) -> bool | None:
    known = truth(walker.value(test))
    return narrowing.outcome(walker, test) if known is None else known


def run_if(walker: Walker, node: cst.If) -> bool:
    branches, before = Branches(walker), walker.guards
    survivors: list[tuple[Guard, ...]] = []
    failed: tuple[Guard, ...] = ()
    clause: cst.If | cst.Else | None = node
    while type(clause) is cst.If:
        known = decide(walker, clause.test)
        guard = Guard(clause.test, True)
        if known is not False and branches.run(clause.body.body, None if known else guard, (*failed, guard)):
            survivors.append(walker.guards if known else (*walker.guards, guard))
        if known:
            break
        if known is None:
            walker.guards = (*walker.guards, Guard(clause.test, False))
            failed = (*failed[-3:], walker.guards[-1])
        clause = clause.orelse
    else:
        if branches.run(clause.body.body if clause else (), known=failed):
            survivors.append(walker.guards)
    # After `if done: return`, the rest of the block runs only when `done` is false.
    walker.guards = survivors[0] if len(survivors) == 1 and not _is_plain_check(node) else before
    return branches.merge()


def _is_plain_check(node: cst.If) -> bool:
    """`if bad: raise` makes nothing after it conditional, unless it is about the training mode."""
    last = node.body.body[-1]
    last = last.body[-1] if type(last) is cst.SimpleStatementLine else last
    return type(last) is cst.Raise and "training" not in syntax.words(node.test)


def run_match(walker: Walker, node: cst.Match) -> bool:
    subject = walker.value(node.subject)
    branches = Branches(walker)
    for case in node.cases:
        for part in syntax.walk(case.pattern):
            name = part.name if isinstance(part, (cst.MatchAs, cst.MatchStar)) else getattr(part, "rest", None)
            if name is not None:
                scopes.write(walker, name.value, walker.derive([subject], Link.MAYBE))
        branches.run(case.body.body, Guard(case.pattern, True))
    branches.run(())
    return branches.merge()


def _midway(walker: Walker, mark: int) -> list[Changes]:
    """What variables may hold if an exception cuts a block short: enough for need, but not for a finding."""
    own = {slot: values for slot, values in walker.bindings.overwritten(mark).items() if slot[0] is walker.frame}
    held = {slot: Bound(walker.derive(values, Link.MAYBE), walker.loops) for slot, values in own.items()}
    return [held] if held else []


def run_try(walker: Walker, node: cst.Try | cst.TryStar) -> bool:
    branches, start, mark = Branches(walker), walker.tick(), walker.bindings.mark()
    alive = walker.block(node.body.body)
    attempted, midway = walker.bindings.changes(mark), _midway(walker, mark) if node.handlers else []
    alive = alive and walker.block(node.orelse.body.body if node.orelse else ())
    branches.add(walker.bindings.undo(mark), alive)
    for handler in node.handlers:
        scopes.merge(walker, [attempted, {}, *midway], start)
        guards = walker.guards
        walker.guards = (*guards, Guard(handler, True))
        narrowing.narrow_after_failure(walker, node.body)
        alive = walker.block(handler.body.body)
        walker.guards = guards
        branches.add(walker.bindings.undo(mark), alive)
    alive = branches.merge()
    if not alive:
        scopes.merge(walker, [attempted], start)
    return walker.block(node.finalbody.body.body if node.finalbody else ()) and alive


@contextmanager
def looping(walker: Walker, node: cst.CSTNode, iterable: Value | None) -> Iterator[Loop]:
    loop = Loop(node, walker.frame, walker.tick(), walker.guards, iterable)
    loop.length = iterable.length if type(iterable) is Container else None
    walker.trace.loops.append(loop)
    outer = walker.loops
    # The iterations of a loop over a generator are those of the generator's own loops.
    resumed = tuple(each for each in getattr(iterable, "yielded_in", ()) if each not in outer)
    walker.loops = (*outer, *resumed, loop)
    yield loop
    walker.loops = outer
    loop.end = walker.tick()
    for each in resumed:
        each.end = loop.end
        each.targets += loop.targets


def bind_target(walker: Walker, loop: Loop, target: cst.BaseExpression, iterable: Value, node: cst.CSTNode) -> None:
    assignments.bind(walker, target, containers.element(walker, iterable), node)
    loop.targets = [scopes.lookup(walker, name) for name in syntax.target_names(target)]


def run_loop(walker: Walker, node: cst.For | cst.While) -> bool:
    iterable = iteration.iterate(walker, walker.value(node.iter), node.iter) if type(node) is cst.For else None
    outer_exits, grad = walker.loop_exits, walker.grad
    exits = walker.loop_exits = Exits(walker.bindings.mark())
    with looping(walker, node, iterable) as loop:
        loop.assigned = walker.frame.procedure.assigned_in(node)
        if isinstance(node, cst.While):
            walker.value(node.test)
        elif iterable is not None:
            bind_target(walker, loop, node.target, iterable, node)
        alive = walker.block(node.body.body)
        last = walker.bindings.undo(exits.mark)
        endings = [*exits.continues, *([last] if alive else [])]
        scopes.close_loop(walker, loop, endings)
    walker.loop_exits, walker.grad = outer_exits, either_mode([grad, walker.grad])
    is_endless = type(node) is cst.While and syntax.is_name(node.test, "True")
    scopes.merge(walker, [*endings, *exits.breaks, *([] if is_endless else [{}])], loop.serial)
    if node.orelse:
        branches = Branches(walker)
        branches.run(node.orelse.body.body, Guard(node.orelse, True))
        branches.run(())
        branches.merge()
    return True


def run_with(walker: Walker, node: cst.With) -> bool:
    before, autocast, restored = walker.grad, walker.autocast, None
    managers = []
    for item in node.items:
        manager = walker.value(item.item)
        managers.append(manager)
        mode = _mode_inside(walker, manager, item.item)
        if _drops_a_switch(walker, item.item) and mode is not Grad.OFF:
            mode = Grad.OFF if walker.grad is Grad.OFF else Grad.UNSURE
        if mode is not None:
            walker.grad, restored = mode, before
        if type(manager) is Switch and manager.autocast:
            walker.autocast = walker.autocast or manager
        own = _run_special(walker, manager, "__enter__", [], item.item)
        if item.asname:
            is_plain = isinstance(manager, Data) and manager.kind is ValueKind.PLAIN
            entered = own or (manager if is_plain else walker.derive([manager], Link.MAYBE))
            assignments.bind(walker, item.asname.name, entered, node)
    start, mark = walker.tick(), walker.bindings.mark()
    alive = walker.block(node.body.body)
    if any(syntax.last_name(item.item) == "suppress" for item in node.items):
        midway = _midway(walker, mark)
        scopes.merge(walker, [walker.bindings.undo(mark), {}, *midway], start)
        alive = True
    for manager in reversed(managers):
        _run_special(walker, manager, "__exit__", [walker.plain() for _ in range(3)], node.items[0].item)
    walker.grad, walker.autocast = restored or walker.grad, autocast
    return alive


def _run_special(walker: Walker, manager: Value, name: str, arguments: list[Value], node: cst.CSTNode) -> Value | None:
    """Walk `__enter__` or `__exit__`. What they do to the grad mode is `_mode_inside`'s to say."""
    grad, result = walker.grad, iteration.special(walker, manager, name, arguments, node)
    walker.grad = grad
    return result


def _drops_a_switch(walker: Walker, node: cst.BaseExpression) -> bool:
    """`with a and b` enters only `b`, and `with a or b` only `a`."""
    if type(node) is not cst.BooleanOperation:
        return False
    dropped = node.left if type(node.operator) is cst.And else node.right
    found = False
    for part in syntax.walk(dropped, (cst.Call,)):
        switch = walker.frame.values.get(part)
        if type(switch) is Switch and switch.grad is Grad.OFF and switch.restores is None and switch.node is part:
            walker.record(IdleSwitch(part), node)
            found = True
    return found


def _may_switch(file: File) -> bool:
    return file.uses_torch or file.index.mentions("grad", "inference")


def _mode_inside(walker: Walker, manager: Value, node: cst.BaseExpression) -> Grad | None:
    if type(manager) is Switch:
        return Grad.DEPENDS if manager.grad is Grad.ON else manager.grad
    if type(manager) is Choice:
        return either_mode([_mode_inside(walker, option, node) or walker.grad for option in manager.options])
    if type(manager) is Instance and (enter := manager.lineage.method("__enter__")):
        return Grad.UNSURE if enter.index.mentions("grad", "inference_mode") else None
    if type(manager) is Container or (isinstance(manager, Data) and manager.kind is ValueKind.PLAIN):
        return None
    maker = walker.frame.values.get(node.func) if type(node) is cst.Call else None
    if type(maker) is Function and maker.receiver is None and not _may_switch(maker.procedure.file):
        return None
    if type(maker) is Choice or names.may_switch_grad(syntax.last_name(node)) or type(node) is cst.Name:
        return None if walker.grad is Grad.OFF else Grad.UNSURE
    return None
