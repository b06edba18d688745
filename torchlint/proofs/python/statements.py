"""Statements. One of a kind that is not listed here is a gap."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from torchlint.proofs.libraries import modules, tensors
from torchlint.proofs.python import (
    attributes,
    calls,
    classes,
    containers,
    control,
    expressions,
    functions,
    imports,
    iteration,
    names,
    operators,
)
from torchlint.proofs.state.objects import NONE, Arguments, Class, Instance, Key, Scope, Value, only
from torchlint.proofs.state.visit import Visit


def block(visit: Visit, body: Sequence[ast.stmt]) -> None:
    region = visit.obligation.region
    for node in body:
        if not visit.is_live:
            return
        visit.node = node
        interpret, mode = _STATEMENTS.get(type(node)), visit.mode
        if interpret is None:
            visit.gap("is not followed")
        if node in region:
            visit.obligation.enter(visit)
        interpret(visit, node)
        visit.mode = mode


def assign(visit: Visit, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        names.bind(visit, target.id, value)
    elif isinstance(target, (ast.Attribute, ast.Subscript)):
        visit.once(_store, target, value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        for element, item in zip(target.elts, visit.once(_unpack, target, value), strict=True):
            assign(visit, element, item)
    elif isinstance(target, ast.Starred):
        visit.node = target
        assign(visit, target.value, visit.collection("list", value).alone)
    else:
        visit.gap("is not followed")


def _store(visit: Visit, target: ast.Attribute | ast.Subscript, value: Value) -> None:
    holder = expressions.evaluate(visit, target.value)
    if isinstance(target, ast.Attribute):
        visit.node = target
        attributes.store(visit, holder, target.attr, value)
    else:
        index = expressions.index_of(visit, target.slice)
        visit.node = target
        containers.store_item(visit, holder, index, value)


def _unpack(visit: Visit, target: ast.Tuple | ast.List, value: Value) -> list[Value]:
    visit.node, count = target, len(target.elts)
    is_starred = any(isinstance(each, ast.Starred) for each in target.elts)
    return [iteration.items(visit, value)] * count if is_starred else iteration.unpack(visit, value, count)


def _assign(visit: Visit, node: ast.Assign | ast.AnnAssign) -> None:
    if isinstance(node, ast.AnnAssign):
        expressions.annotate(visit, node.annotation)
    if node.value is not None:
        value = expressions.evaluate_whole(visit, node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(visit, target, value)


def _update(visit: Visit, node: ast.AugAssign) -> None:
    assign(visit, node.target, visit.once(_updated, node))


def _updated(visit: Visit, node: ast.AugAssign) -> Value:
    old, operand = expressions.evaluate(visit, node.target), expressions.evaluate(visit, node.value)
    visit.node = node
    return operators.in_place(visit, node.op, old, operand)


def _expression(visit: Visit, node: ast.Expr) -> None:
    expressions.evaluate_whole(visit, node.value)
    match node.value:
        case ast.Call(ast.Attribute(ast.Name(root), "backward"), [], []) if root in visit.bindings:
            visit.bindings[root] = tensors.spent(visit, visit.bindings[root])


def _assert(visit: Visit, node: ast.Assert) -> None:
    expressions.evaluate_whole(visit, node.test)
    if node.msg:
        visit.store(control.raised(visit), None, expressions.evaluate(visit, node.msg))


def _delete(visit: Visit, node: ast.Delete | ast.Tuple | ast.List) -> None:
    """What is deleted may still be there, as far as the heap knows."""
    for target in node.targets if isinstance(node, ast.Delete) else node.elts:
        if isinstance(target, (ast.Tuple, ast.List)):
            _delete(visit, target)
        elif isinstance(target, (ast.Subscript, ast.Attribute)):
            holders = expressions.evaluate(visit, target.value)
            modules.reorder(visit, holders)
            instances = only(holders, Instance)
            if only(holders, Class, Scope):
                visit.gap("uncovers another definition")
            if isinstance(target, ast.Attribute):
                attributes.find(visit, instances, target.attr)  # A property's deleter runs with its getter.
            else:
                index = expressions.index_of(visit, target.slice)
                containers.load_item(visit, holders - instances, index)
                calls.call_method(visit, instances, "__delitem__", Arguments.of(index.value))


def _return(visit: Visit, node: ast.Return) -> None:
    value = expressions.evaluate_whole(visit, node.value) if node.value else NONE
    visit.write(visit.scope, Key.RESULT, value)
    if node.value and visit.scope.node and visit.program.variables_of(visit.scope.node).is_generator:
        visit.store(control.raised(visit), None, value)  # As `StopIteration.value`.
    visit.is_live = False


def _ignore(visit: Visit, node: ast.stmt) -> None:
    pass


_STATEMENTS: dict[type[ast.AST], Callable[[Visit, Any], None]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: _update,
    ast.Expr: _expression,
    ast.Assert: _assert,
    ast.Delete: _delete,
    ast.Return: _return,
    ast.Pass: _ignore,
    ast.Global: _ignore,
    ast.Nonlocal: _ignore,
    ast.Import: lambda visit, node: imports.import_modules(visit, node),
    ast.ImportFrom: lambda visit, node: imports.import_members(visit, node),
    ast.FunctionDef: lambda visit, node: functions.define(visit, node),
    ast.AsyncFunctionDef: lambda visit, node: functions.define(visit, node),
    ast.ClassDef: lambda visit, node: classes.define(visit, node),
    ast.If: lambda visit, node: control.branch(visit, node),
    ast.For: lambda visit, node: control.loop(visit, node),
    ast.While: lambda visit, node: control.loop(visit, node),
    ast.Break: lambda visit, node: control.jump(visit, node),
    ast.Continue: lambda visit, node: control.jump(visit, node),
    ast.Raise: lambda visit, node: control.throw(visit, node),
    ast.Try: lambda visit, node: control.attempt(visit, node),
    ast.With: lambda visit, node: control.within(visit, node),
}
