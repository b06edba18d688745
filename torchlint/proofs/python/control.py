"""Branches, loops, exceptions and `with` blocks."""

from __future__ import annotations

import ast
from collections.abc import Callable

from torchlint.project.nodes import spelling
from torchlint.proofs.libraries import packages, switches
from torchlint.proofs.python import calls, expressions, iteration, names, statements, unknown
from torchlint.proofs.state.heap import join
from torchlint.proofs.state.objects import (
    NONE,
    NOTHING,
    SCALAR,
    Arguments,
    Constant,
    Instance,
    Object,
    PackageData,
    Scalar,
    Unknown,
    Value,
    Wrapper,
)
from torchlint.proofs.state.visit import AUTOCAST, CALLED_BACK, IMPLICIT, SWITCHED, Bindings, Jumps, Visit


def decide(visit: Visit, test: ast.expr) -> bool | None:
    """The outcome of a test of constants that were passed in. A module's settings are there to be changed."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = decide(visit, test.operand)
        return None if inner is None else not inner
    if isinstance(test, ast.Call) and spelling(test.func) == "bool" and len(test.args) == 1:
        return decide(visit, test.args[0]) if calls.is_builtin(names.load(visit, "bool"), ("bool",)) else None
    if isinstance(test, ast.BoolOp):
        decisive, outcomes = isinstance(test.op, ast.Or), [decide(visit, each) for each in test.values]
        return decisive if decisive in outcomes else None if None in outcomes else not decisive
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return None if visit.scope.path in visit.program.scripts else False
    if isinstance(test, ast.Compare):
        left, right = _constant(visit, test.left), _constant(visit, test.comparators[0])
        if len(test.ops) > 1 or left is None or right is None:
            return None
        is_same = left.value == right.value
        return {ast.Eq: is_same, ast.Is: is_same, ast.NotEq: not is_same, ast.IsNot: not is_same}.get(type(test.ops[0]))
    constant = _constant(visit, test)
    return None if constant is None else bool(constant.value)


def _constant(visit: Visit, node: ast.expr) -> Constant | None:
    is_plain = isinstance(node, ast.Constant) or names.is_local(visit, node)
    value = expressions.evaluate(visit, node) if is_plain else NOTHING
    only = next(iter(value)) if len(value) == 1 else None
    return only if isinstance(only, Constant) else None


def branch(visit: Visit, node: ast.If) -> None:
    expressions.evaluate_whole(visit, node.test)
    outcome = decide(visit, node.test) if visit.obligation.may_skip_branches(visit) else None
    if outcome is not None:
        named = visit.program.index_of(node).nodes(ast.Attribute)
        visit.program.skipped.update(each.attr for each in named if type(each.ctx) is ast.Store)
        statements.block(visit, node.body if outcome else node.orelse)
        return
    before = visit.snapshot()
    statements.block(visit, node.body)
    after = visit.bindings if visit.is_live else None
    visit.resume(before)
    statements.block(visit, node.orelse)
    visit.resume(after, visit.bindings if visit.is_live else None)


def loop(visit: Visit, node: ast.For | ast.While) -> None:
    item = NOTHING if isinstance(node, ast.While) else visit.once(_item, node)
    # What an earlier pass found at the head still holds, and spares nested loops from starting afresh.
    head = visit.activation.loop_heads.setdefault(node, {})
    join(head, visit.bindings)
    visit.loops.append(jumps := Jumps())
    while True:
        visit.resume(head)
        if isinstance(node, ast.While):
            expressions.evaluate_whole(visit, node.test)
        finished = visit.snapshot()
        if not isinstance(node, ast.While):
            statements.assign(visit, node.target, item)
        statements.block(visit, node.body)
        visit.resume(visit.snapshot(), *jumps.continues)
        if not join(head, visit.bindings):
            break
    visit.loops.pop()
    visit.resume(finished, head)
    statements.block(visit, node.orelse)
    visit.resume(visit.snapshot(), *jumps.breaks)


def _item(visit: Visit, node: ast.For) -> Value:
    source = expressions.evaluate(visit, node.iter)
    visit.node = node.iter
    return iteration.items(visit, source)


def jump(visit: Visit, node: ast.Break | ast.Continue) -> None:
    if visit.loops:
        jumps = visit.loops[-1]
        (jumps.breaks if isinstance(node, ast.Break) else jumps.continues).append(visit.snapshot())
    visit.is_live = False


def raised(visit: Visit) -> PackageData:
    return visit.heap.make(PackageData, "exception", None)


def throw(visit: Visit, node: ast.Raise) -> None:
    for part in (node.exc, node.cause):
        if part is not None:
            visit.store(raised(visit), None, expressions.evaluate(visit, part))
    visit.is_live = False


def _interruptible(visit: Visit, run: Callable[[], None]) -> Bindings:
    """The variables as an exception at any point of `run` may leave them."""
    visit.handlers.append(dict(visit.bindings))
    run()
    return visit.handlers.pop()


def _cleaning_mode(visit: Visit) -> int:
    """A generator is closed whenever it is let go of, in the grad mode of that moment."""
    return visit.mode | IMPLICIT | CALLED_BACK if visit.own and visit.own.is_generator else visit.mode


def _clean_up(visit: Visit, body: list[ast.stmt]) -> None:
    mode, visit.mode = visit.mode, _cleaning_mode(visit)
    statements.block(visit, body)
    visit.mode = mode


def attempt(visit: Visit, node: ast.Try) -> None:
    def run() -> None:
        interrupted = _interruptible(visit, lambda: statements.block(visit, node.body))
        statements.block(visit, node.orelse)
        endings = [visit.snapshot()]
        for handler in node.handlers:
            visit.resume(interrupted)
            if handler.type is not None:
                expressions.evaluate(visit, handler.type)
            if handler.name:
                names.bind(visit, handler.name, raised(visit).alone | visit.load(raised(visit)))
            caught = visit.program.index_of(handler).names
            is_for_closing = handler.type is None or "GeneratorExit" in caught or "BaseException" in caught
            (_clean_up if is_for_closing else statements.block)(visit, handler.body)
            endings.append(visit.snapshot())
        visit.resume(*endings)

    if not node.finalbody:
        run()
        return
    visit.resume(_interruptible(visit, run))
    _clean_up(visit, node.finalbody)
    if visit.loops:  # A `break` or `continue` passes through it too.
        visit.loops[-1].breaks.append(visit.snapshot())
        visit.loops[-1].continues.append(visit.snapshot())


def within(visit: Visit, node: ast.With) -> None:
    may_swallow = False
    for item in node.items:
        visit.entered = item.context_expr
        managers = expressions.evaluate(visit, item.context_expr)
        visit.node = item.context_expr
        entered = NOTHING.union(*(_enter(visit, manager) for manager in managers))
        may_swallow |= any(map(_may_swallow, managers))
        if item.optional_vars is not None:
            statements.assign(visit, item.optional_vars, entered)
    visit.with_depth += 1
    if may_swallow:
        visit.resume(_interruptible(visit, lambda: statements.block(visit, node.body)))
    else:
        statements.block(visit, node.body)
    visit.with_depth -= 1


def _may_swallow(manager: Object) -> bool:
    if isinstance(manager, PackageData):
        return manager.maker.startswith("contextlib")
    return not isinstance(manager, (Wrapper, Scalar))


def _enter(visit: Visit, manager: Object) -> Value:
    if isinstance(manager, Wrapper):
        visit.mode |= switches.mode_of(manager)
    elif isinstance(manager, Unknown):
        visit.mode |= SWITCHED | AUTOCAST
        return unknown.run(visit)
    elif isinstance(manager, Instance):
        error = raised(visit).alone | NONE
        mode, visit.mode = visit.mode, _cleaning_mode(visit)
        calls.call_method(visit, manager.alone, "__exit__", Arguments.of(SCALAR, error, SCALAR))
        visit.mode = mode
        return calls.call_method(visit, manager.alone, "__enter__", Arguments())
    elif isinstance(manager, PackageData):
        return packages.use(visit, manager)
    return manager.alone
