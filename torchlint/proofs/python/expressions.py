"""Expressions. One of a kind that is not listed here is a gap."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Sequence
from typing import Any

from torchlint.proofs.libraries import packages, text
from torchlint.proofs.python import (
    attributes,
    calls,
    containers,
    control,
    functions,
    iteration,
    names,
    operators,
    statements,
    unknown,
)
from torchlint.proofs.state.objects import (
    FALSE,
    NONE,
    NOTHING,
    SCALAR,
    TRUE,
    UNKNOWN,
    Arguments,
    Collection,
    Key,
    Scalar,
    Selector,
    Tensor,
    Value,
)
from torchlint.proofs.state.visit import AUTOCAST, EDITED, SWITCHED, Visit

# These use up a generator expression before they return.
_CONSUMERS = frozenset({"all", "any", "dict", "list", "max", "min", "set", "sorted", "sum", "tuple"})
_UNCALLABLE = (Scalar, Tensor, Collection)
_MAX_CONSTANTS = 8


def evaluate_whole(visit: Visit, node: ast.expr) -> Value:
    """One that is part of no other."""
    value = visit.once(evaluate, node)
    visit.node = node
    return value


def annotate(visit: Visit, annotation: ast.expr | None) -> None:
    """Only a call in it can do anything."""
    if annotation is not None and not isinstance(annotation, (ast.Name, ast.Constant)):
        for call in visit.program.index_of(annotation).nodes(ast.Call):
            evaluate(visit, call)


def evaluate(visit: Visit, node: ast.expr) -> Value:
    visit.node = node
    if type(node) is ast.Name and node not in visit.obligation.watched:  # Nearly half of all expressions.
        value = names.load(visit, node.id)
        if visit.mode & EDITED:
            visit.program.edited_values.add(value)
        return value
    interpret = _EXPRESSIONS.get(type(node))
    if interpret is None:
        visit.gap("is not followed")
    if node not in visit.obligation.watched:
        return interpret(visit, node)
    entered = visit.functions_entered
    value = interpret(visit, node)
    visit.node = node
    return visit.obligation.on_value(visit, node, value, ran_code=visit.functions_entered > entered)


def _constant(visit: Visit, node: ast.Constant) -> Value:
    value = node.value
    return NONE if value is None else TRUE if value is True else FALSE if value is False else visit.constant(value)


def _attribute(visit: Visit, node: ast.Attribute, is_called: bool = False) -> Value:
    holder = evaluate(visit, node.value)
    visit.node = node
    return attributes.load(visit, holder, node.attr, is_called=is_called)


def index_of(visit: Visit, node: ast.expr) -> Selector:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return Selector(SCALAR, node.value)
    is_last = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and getattr(node.operand, "value", 0) == 1
    has_slices = isinstance(node, ast.Tuple) and any(isinstance(each, ast.Slice) for each in node.elts)
    return Selector(evaluate(visit, node), -1 if is_last else None, isinstance(node, ast.Slice), has_slices)


def _subscript(visit: Visit, node: ast.Subscript) -> Value:
    holder, index = evaluate(visit, node.value), index_of(visit, node.slice)
    visit.node = node
    text.forbid(visit, index.value)
    found = containers.load_item(visit, holder, index)
    return found if found or holder <= NONE else visit.unresolved() and unknown.run(visit, holder)


def _call(visit: Visit, node: ast.Call) -> Value:
    function = node.func
    if visit.mode & EDITED:
        visit.program.edited_calls.add(node)
    callee = _attribute(visit, function, True) if isinstance(function, ast.Attribute) else evaluate(visit, function)
    arguments = Arguments()
    for argument in node.args:
        if isinstance(argument, ast.Starred):
            value = evaluate(visit, argument.value)
            visit.node = argument
            calls.spread(visit, arguments, value)
        elif isinstance(argument, ast.GeneratorExp) and calls.is_builtin(callee, _CONSUMERS):
            arguments.add(_comprehension(visit, argument))
        else:
            arguments.add(evaluate(visit, argument))
    for keyword in node.keywords:
        value = evaluate(visit, keyword.value)
        if keyword.arg:
            arguments.keywords[keyword.arg] = value
        else:
            calls.spread_keywords(visit, arguments, value)
    visit.node = node
    if (
        type(function) is ast.Name
        and hasattr(builtins, function.id)
        and (all(isinstance(each, _UNCALLABLE) for each in callee) or names.may_be_builtin(visit, function.id))
    ):
        callee |= callee and packages.named(visit, f"builtins.{function.id}")  # The variable may not be bound yet.
    entered = visit.functions_entered
    result = calls.call(visit, callee, arguments)
    if result or callee <= NONE or visit.functions_entered > entered or not arguments.are_known:
        return result
    # It seems to raise, but it is likelier that something here is not what it was taken for.
    return visit.unresolved() and unknown.run(visit, callee | arguments.everything)


def _binary(visit: Visit, node: ast.BinOp) -> Value:
    left, right = evaluate(visit, node.left), evaluate(visit, node.right)
    visit.node = node
    return operators.binary(visit, node.op, left, right)


def _unary(visit: Visit, node: ast.UnaryOp) -> Value:
    operand = evaluate(visit, node.operand)
    visit.node = node
    return SCALAR if isinstance(node.op, ast.Not) else operators.unary(visit, node.op, operand)


def _compare(visit: Visit, node: ast.Compare) -> Value:
    left, result = evaluate(visit, node.left), NOTHING
    for operator, comparator in zip(node.ops, node.comparators, strict=True):
        right = evaluate(visit, comparator)
        visit.node = node
        text.forbid(visit, left | right)
        result, left = result | operators.compare(visit, operator, left, right), right
    return result


def _any_of(visit: Visit, choices: Sequence[ast.expr]) -> Value:
    return NOTHING.union(*(evaluate(visit, choice) for choice in choices))


def _conditional(visit: Visit, node: ast.IfExp) -> Value:
    evaluate(visit, node.test)
    outcome = control.decide(visit, node.test) if visit.obligation.may_skip_branches(visit) else None
    return _any_of(visit, [node.body, node.orelse] if outcome is None else [node.body if outcome else node.orelse])


def _named(visit: Visit, node: ast.NamedExpr) -> Value:
    """It may be in a branch that is left out, so the old value stays too."""
    value = evaluate(visit, node.value)
    visit.memo.is_stale = True
    names.bind(visit, node.target.id, value.union(visit.bindings.get(node.target.id, ())))
    return value


def _sequence(visit: Visit, node: ast.Tuple | ast.List | ast.Set) -> Value:
    items, is_fixed = [], isinstance(node, ast.Tuple)
    for element in node.elts:
        if isinstance(element, ast.Starred):
            value, is_fixed = evaluate(visit, element.value), False
            visit.node = element
            items.append(iteration.items(visit, value))
        else:
            is_one_of_many = isinstance(element, ast.Constant) and len(node.elts) > _MAX_CONSTANTS
            items.append(SCALAR if is_one_of_many else evaluate(visit, element))
    visit.node = node
    kind = type(node).__name__.lower()
    if kind == "set":
        visit.identify(NOTHING.union(*items))
    return (visit.tuple_of(*items) if is_fixed else visit.collection(kind, NOTHING.union(*items))).alone


def _dict(visit: Visit, node: ast.Dict) -> Value:
    made = visit.collection("dict")
    for key, item in zip(node.keys, node.values, strict=True):
        index, value = Selector(evaluate(visit, key)) if key else None, evaluate(visit, item)
        visit.node = node
        if index is None:
            containers.update(visit, made, value)
        else:
            containers.store_item(visit, made.alone, index, value)
    return made.alone


def comprehend(visit: Visit, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> tuple[Value, Value]:
    """The keys, if there are any, and the items."""
    outer, hidden = visit.comprehended, {}
    for generator in node.generators:
        function = visit.activation.function
        if function and function.node is node and generator is node.generators[0]:
            source = visit.read(function, Key.INNER)
        else:
            source = evaluate(visit, generator.iter)
        visit.node = generator.iter
        item = unknown.run(visit, source) if generator.is_async else iteration.items(visit, source)
        bound = {each.id for each in ast.walk(generator.target) if isinstance(each, ast.Name)}
        hidden.update({name: visit.bindings.get(name) for name in bound if name not in hidden})
        visit.comprehended = visit.comprehended | bound
        statements.assign(visit, generator.target, item)
        for test in generator.ifs:
            evaluate(visit, test)
    keys = evaluate(visit, node.key) if isinstance(node, ast.DictComp) else NOTHING
    items = evaluate(visit, node.value if isinstance(node, ast.DictComp) else node.elt)
    for name, value in hidden.items():
        visit.bindings.pop(name, None)
        if value is not None:
            visit.bindings[name] = value
    visit.comprehended, visit.node = outer, node
    return keys, items


def _comprehension(visit: Visit, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> Value:
    keys, items = comprehend(visit, node)
    if any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):
        visit.gap("assigns as it goes round, which is not followed")
    made = visit.collection({ast.DictComp: "dict", ast.SetComp: "set"}.get(type(node), "list"), items)
    visit.identify(items if made.kind == "set" else keys)
    visit.write(made, Key.KEYS, keys)
    return made.alone


def _generator(visit: Visit, node: ast.GeneratorExp) -> Value:
    """Its first source is evaluated at once, and the rest when it is drawn from."""
    source = evaluate(visit, node.generators[0].iter)
    visit.node = node
    function = functions.make(visit, node)
    for each in function:
        visit.write(each, Key.INNER, iteration.lazily(visit, "chain", source).alone)
    return calls.call(visit, function, Arguments())


def _yield(visit: Visit, node: ast.Yield | ast.YieldFrom) -> Value:
    value = evaluate(visit, node.value) if node.value else NONE
    visit.node = node
    if isinstance(node, ast.YieldFrom):
        value = iteration.items(visit, value)
    visit.obligation.on_suspend(visit)
    if left_on := visit.mode & ~visit.activation.mode & (SWITCHED | AUTOCAST):
        visit.program.leaked_mode |= left_on
        visit.obligation.on_grad_mode(visit)  # The block will restore the mode that it found, whenever it ends.
    visit.write(visit.scope, Key.RESULT, value)
    sent = UNKNOWN if any(caller.is_outside for caller in visit.activation.callers) else NONE
    return sent | value if isinstance(node, ast.YieldFrom) else sent


def _slice(visit: Visit, node: ast.Slice) -> Value:
    return containers.make_slice(visit, _any_of(visit, [each for each in (node.lower, node.upper, node.step) if each]))


def _joined(visit: Visit, node: ast.JoinedStr) -> Value:
    return SCALAR | _any_of(visit, [each for each in node.values if type(each) is not ast.Constant])


def _formatted(visit: Visit, node: ast.FormattedValue) -> Value:
    value, spec = evaluate(visit, node.value), node.format_spec
    text.forbid(visit, evaluate(visit, spec) if spec else NOTHING)
    has_spec = any(getattr(each, "value", None) for each in getattr(spec, "values", ()) if type(each) is ast.Constant)
    return text.of(visit, value, is_numeric=has_spec and node.conversion == -1)


_EXPRESSIONS: dict[type[ast.AST], Callable[[Visit, Any], Value]] = {
    ast.Name: lambda visit, node: names.load(visit, node.id),
    ast.Constant: _constant,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Call: _call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: lambda visit, node: _any_of(visit, node.values),
    ast.IfExp: _conditional,
    ast.NamedExpr: _named,
    ast.Tuple: _sequence,
    ast.List: _sequence,
    ast.Set: _sequence,
    ast.Dict: _dict,
    ast.ListComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.DictComp: _comprehension,
    ast.GeneratorExp: _generator,
    ast.Lambda: lambda visit, node: functions.make(visit, node),
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.JoinedStr: _joined,
    ast.FormattedValue: _formatted,
    ast.Slice: _slice,
}
