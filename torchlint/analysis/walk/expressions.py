"""Expressions other than calls."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.facts import Guard, Usage
from torchlint.analysis.values import (
    ANY_KEY,
    Constant,
    Container,
    Data,
    Function,
    Link,
    Switch,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import (
    assignments,
    attributes,
    containers,
    control,
    iteration,
    narrowing,
    scopes,
    tensors,
)

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

_KEYWORDS = {"True": True, "False": False, "None": None}
_ARITHMETIC = {
    "Add": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Divide": "div",
    "MatrixMultiply": "matmul",
    "Power": "pow",
    "Modulo": "remainder",
}
_FOLDED = {"Add": operator.add, "Subtract": operator.sub}
_MAX_DISPLAY = 64


def _name(walker: Walker, node: cst.Name) -> Value:
    if node.value in _KEYWORDS:
        return walker.constant(_KEYWORDS[node.value])
    return scopes.lookup(walker, node.value)


def _number(walker: Walker, node: cst.Integer | cst.Float) -> Value:
    return walker.constant(int(node.value) if node.value.isdigit() and len(node.value) < 19 else 0.5)


def _string(walker: Walker, node: cst.SimpleString) -> Value:
    return walker.constant(node.value[1:-1] if node.value[0] in "'\"" else node.value)


def _formatted(walker: Walker, node: cst.FormattedString | cst.ConcatenatedString) -> Value:
    parts = syntax.walk(node, (cst.FormattedStringExpression,))
    values = [walker.value(part.expression) for part in parts if type(part) is cst.FormattedStringExpression]
    return tensors.consume(walker, values, Usage.SHOWN)


def _attribute(walker: Walker, node: cst.Attribute) -> Value:
    return attributes.get(walker, walker.value(node.value), node.attr.value, node)


def subscript_key(walker: Walker, node: cst.Subscript) -> Value | None:
    """The value between the brackets, or None for a lone slice."""
    keys = []
    for element in node.slice:
        inner = element.slice
        if type(inner) is cst.Index:
            keys.append(walker.frame.values.get(inner.value) or walker.value(inner.value))
        else:
            keys.append(walker.plain(*map(walker.value, syntax.children(inner))))
    if len(keys) > 1:
        key = walker.plain(*keys)
        key.operation = "indices"
    else:
        key = keys[0]  # type: ignore[assignment]
    walker.frame.values[node.slice[0]] = key
    return None if len(keys) == 1 and type(node.slice[0].slice) is cst.Slice else key


def _subscript(walker: Walker, node: cst.Subscript) -> Value:
    owner, key = walker.value(node.value), subscript_key(walker, node)
    result = iteration.index(walker, owner, key, node)
    if type(key) is Data and key.computed and isinstance(owner, (Data, Container)):
        walker.use(key, Usage.CONSUMED)  # An index is a number.
    if type(result) is Data and result.operation in ("index", "entry"):
        if key is None or result.operation == "entry":
            walker.link(walker.frame.values[node.slice[0]], result, Link.CUT)
        if len(node.slice) > 1 and type(owner) is Data and owner.computed and owner.kind is ValueKind.UNKNOWN:
            result.kind = ValueKind.TENSOR if walker.frame.procedure.file.uses_torch and owner.origin else result.kind
    return result


def _binary(walker: Walker, node: cst.BinaryOperation) -> Value:
    # A long sum nests to the left, too deeply for recursion.
    spine = [node]
    while type(spine[-1].left) is cst.BinaryOperation:
        spine.append(spine[-1].left)
    value = walker.value(spine[-1].left)
    for step in reversed(spine):
        value = combine(walker, type(step.operator).__name__, value, walker.value(step.right), step)
        walker.frame.values[step] = value
    return value


def combine(walker: Walker, kind: str, left: Value, right: Value, node: cst.CSTNode) -> Value:
    if type(left) is Constant and isinstance(left.value, str) and kind in ("Modulo", "Add"):
        return tensors.consume(walker, [right], Usage.SHOWN)
    if type(left) is Container or type(right) is Container:
        return _combine_containers(walker, kind, left, right)
    if not (isinstance(left, Data) and isinstance(right, Data)):
        for value in (left, right):
            walker.use(value, Usage.PASSED)
        return walker.derive([left, right], Link.MAYBE)
    if kind not in _ARITHMETIC:
        return walker.derive([left, right], Link.MAYBE if kind == "BitOr" else Link.CUT)
    if type(left) is Constant and type(right) is Constant and kind in _FOLDED:
        is_whole = type(left.value) is int and type(right.value) is int
        return walker.constant(_FOLDED[kind](left.value, right.value)) if is_whole else walker.plain()
    return tensors.operate(walker, _ARITHMETIC[kind], [left, right], node)


def _combine_containers(walker: Walker, kind: str, left: Value, right: Value) -> Value:
    first = left if type(left) is Container else right
    if kind == "Modulo" or not isinstance(first, Container):
        return tensors.consume(walker, [left, right], Usage.SHOWN)
    result = walker.new(Container(first.kind))
    for side in (left, right) if kind != "Multiply" else (first,):
        containers.put(walker, result, ANY_KEY, containers.values_of(walker, side))
    return result


def _unary(walker: Walker, node: cst.UnaryOperation) -> Value:
    value = walker.value(node.expression)
    if type(node.operator) is cst.Not:
        known = control.truth(value)
        return walker.plain(value) if known is None else walker.constant(not known, passed=True)
    if type(node.operator) is cst.BitInvert:
        return walker.derive([value], Link.CUT)
    if type(value) is Constant and type(value.value) is int and type(node.operator) is cst.Minus:
        return walker.constant(-value.value)
    return tensors.operate(walker, "neg", [value], node)


def _boolean(walker: Walker, node: cst.BooleanOperation) -> Value:
    is_and, spine = type(node.operator) is cst.And, [node]
    while type(spine[-1].left) is cst.BooleanOperation and type(spine[-1].left.operator) is type(node.operator):
        spine.append(spine[-1].left)
    operands = [spine[-1].left, *(step.right for step in reversed(spine))]
    values = []
    for operand in operands:
        value = walker.value(operand)
        known = control.truth(value)
        if known is None or known != is_and or operand is operands[-1]:
            values.append(value)
        if known is not None and known != is_and:
            return value if is_and or len(values) == 1 else containers.join(walker, values)
    if type(values[0]) is Switch:
        return values[-1] if is_and else values[0]
    return containers.join(walker, values)


def _comparison(walker: Walker, node: cst.Comparison) -> Value:
    values = [walker.value(node.left), *(walker.value(each.comparator) for each in node.comparisons)]
    kind, (left, right) = type(node.comparisons[0].operator), values[:2]
    if len(values) == 2 and type(right) is Constant and kind in (cst.Is, cst.IsNot, cst.Equal, cst.NotEqual):
        is_positive = kind in (cst.Is, cst.Equal)
        is_exact = right.value is None or isinstance(right.value, (str, bool))
        if type(left) is Constant and left.passed and is_exact:
            return walker.constant((left.value == right.value) == is_positive, passed=True)
    is_listed = isinstance(node.comparisons[0].comparator, (cst.List, cst.Tuple, cst.Set)) and len(values) == 2
    if kind in (cst.In, cst.NotIn) and is_listed and type(left) is Constant and left.passed:
        listed = [getattr(each, "value", None) for each in getattr(right, "contents", ())]
        if all(isinstance(each, str) for each in (left.value, *listed)):
            return walker.constant((left.value in listed) == (kind is cst.In), passed=True)
    if kind in (cst.Is, cst.IsNot, cst.In, cst.NotIn):
        return walker.plain()
    for value in values:
        walker.use(value, Usage.CONSUMED)
    is_tensor = any(type(value) is Data and value.kind is ValueKind.TENSOR for value in values)
    return walker.derive(values, Link.CUT, ValueKind.TENSOR if is_tensor else ValueKind.UNKNOWN, "cut")


def _conditional(walker: Walker, node: cst.IfExp) -> Value:
    known, guards, values = control.decide(walker, node.test), walker.guards, []
    for arm, holds in ((node.body, True), (node.orelse, False)):
        if known in (None, holds):
            walker.guards = (*guards, Guard(node.test, holds))
            mark = walker.bindings.mark()
            if type(arm) is cst.Name:
                narrowing.narrow(walker, node.test, holds)
                narrowing.narrow_beside_item(walker, arm, node.orelse if holds else node.body)
            values.append(walker.value(arm))
            if type(arm) is cst.Name:
                walker.bindings.undo(mark)
    walker.guards = guards
    return containers.join(walker, values)


def _display(walker: Walker, node: cst.Tuple | cst.List | cst.Set) -> Value:
    kind = type(node).__name__.lower()
    if len(node.elements) <= _MAX_DISPLAY and not any(type(each) is cst.StarredElement for each in node.elements):
        return containers.make(walker, kind, [walker.value(each.value) for each in node.elements])
    result = walker.new(Container(kind))
    for each in node.elements:
        value = walker.value(each.value)
        is_starred = type(each) is cst.StarredElement
        containers.put(walker, result, ANY_KEY, containers.element(walker, value) if is_starred else value)
    return result


def _dict(walker: Walker, node: cst.Dict) -> Value:
    result = walker.new(Container("dict", len(node.elements) or None))
    for each in node.elements:
        if type(each) is cst.DictElement:
            containers.note_key(walker, key := walker.value(each.key))
            containers.put(walker, result, containers.key_of(key), walker.value(each.value))
        else:
            result.length = None
            containers.put(walker, result, ANY_KEY, containers.values_of(walker, walker.value(each.value)))
    return result


def _comprehension(walker: Walker, node: cst.ListComp | cst.SetComp | cst.GeneratorExp | cst.DictComp) -> Value:
    result = walker.new(Container("dict" if type(node) is cst.DictComp else "list"))
    result.is_lazy, shadowed = type(node) is cst.GeneratorExp, {}
    clause: cst.CompFor | None = node.for_in
    while clause is not None:
        for name in syntax.target_names(clause.target):
            slot = (scopes.owner_of(walker, name), name)
            shadowed[slot] = walker.bindings.current.get(slot)
        clause = clause.inner_for_in
    length = _comprehend(walker, node, node.for_in, result)
    result.length = length if node.for_in.inner_for_in is None else None
    for slot, bound in shadowed.items():
        if bound is None:
            walker.bindings.current.pop(slot, None)
        else:
            walker.bindings.set(slot, bound)
    return result


def _comprehend(
    walker: Walker,
    node: cst.ListComp | cst.SetComp | cst.GeneratorExp | cst.DictComp,
    clause: cst.CompFor,
    result: Container,
) -> int | None:
    iterable = iteration.iterate(walker, walker.value(clause.iter), clause.iter)
    mark = walker.bindings.mark()
    with control.looping(walker, clause, iterable) as loop:
        control.bind_target(walker, loop, clause.target, iterable, node)
        for condition in clause.ifs:
            walker.value(condition.test)
        if clause.inner_for_in is not None:
            _comprehend(walker, node, clause.inner_for_in, result)
        else:
            if isinstance(node, cst.DictComp):
                containers.note_key(walker, walker.value(node.key))
            item = node.value if isinstance(node, cst.DictComp) else node.elt
            assignments.collect(walker, result, walker.value(item), None, item, node)
        scopes.close_loop(walker, loop, [walker.bindings.changes(mark)])
    return None if clause.ifs else loop.length


def _lambda(walker: Walker, node: cst.Lambda) -> Value:
    frame = walker.frame
    function = walker.new(Function(frame.procedure.file.procedure_of(node, frame.procedure), frame))
    walker.closures.append(function)
    return function


def _walrus(walker: Walker, node: cst.NamedExpr) -> Value:
    value = walker.value(node.value)
    assignments.bind(walker, node.target, value, node)
    return value


def _yield(walker: Walker, node: cst.Yield) -> Value:
    exits = walker.function_exits
    if type(node.value) is cst.From:
        exits.yields.append(containers.element(walker, walker.value(node.value.item)))
    else:
        exits.yields.append(walker.value(node.value) if node.value else walker.constant(None))
    exits.yielded_in = walker.loops[len(walker.frame.loops) :]
    exits.grad_at_yield = control.either_mode([exits.grad_at_yield or walker.grad, walker.grad])
    return walker.unknown()


def other(walker: Walker, node: cst.CSTNode) -> Value:
    return walker.plain()


EVALUATORS: dict[type, Callable[[Walker, Any], Value]] = {
    cst.Name: _name,
    cst.Integer: _number,
    cst.Float: _number,
    cst.SimpleString: _string,
    cst.FormattedString: _formatted,
    cst.ConcatenatedString: _formatted,
    cst.Ellipsis: lambda walker, node: walker.constant(...),
    cst.Attribute: _attribute,
    cst.Subscript: _subscript,
    cst.BinaryOperation: _binary,
    cst.UnaryOperation: _unary,
    cst.BooleanOperation: _boolean,
    cst.Comparison: _comparison,
    cst.IfExp: _conditional,
    cst.Tuple: _display,
    cst.List: _display,
    cst.Set: _display,
    cst.Dict: _dict,
    cst.ListComp: _comprehension,
    cst.SetComp: _comprehension,
    cst.GeneratorExp: _comprehension,
    cst.DictComp: _comprehension,
    cst.Lambda: _lambda,
    cst.NamedExpr: _walrus,
    cst.Yield: _yield,
    cst.Await: lambda walker, node: walker.value(node.expression),
    cst.StarredElement: lambda walker, node: walker.value(node.value),
}
