"""Recognises a running total by its syntax."""

from __future__ import annotations

import libcst as cst

from torchlint.analysis import syntax
from torchlint.tables import torch_api

_MAY_FOLD: set[type] = {cst.BinaryOperation, cst.Call, cst.IfExp}
_FOLDING_CALLS = torch_api.COMBINING | torch_api.MOVES


def own_value(target: cst.BaseExpression, value: cst.BaseExpression) -> cst.BaseExpression | None:
    """Where `value` folds something into what `target` held: the `total` on the right of `total = total + x`."""
    if type(value) not in _MAY_FOLD or (type(value) is cst.Call and syntax.last_name(value) not in _FOLDING_CALLS):
        return None
    pending, whole = [(value, False)], _sliced_whole(target)
    while pending:
        node, is_combined = pending.pop()
        if is_combined and (syntax.same(node, target) or syntax.same(node, whole) or _is_lookup_of(node, target)):
            return node
        if type(node) is cst.BinaryOperation:
            pending += [(node.left, True), (node.right, True)]
        elif type(node) is cst.IfExp:
            pending += [(node.body, is_combined), (node.orelse, is_combined)]
        elif is_combined and isinstance(node, (cst.Tuple, cst.List)):
            pending += [(element.value, True) for element in node.elements]
        elif (operand := converted(node)) is not None:
            pending.append((operand, is_combined))
        elif type(node) is cst.Call and syntax.last_name(node) in torch_api.COMBINING:
            if syntax.dotted(node.func) in ("min", "max"):  # Python's own return one operand, and drop the other.
                continue
            operands = [node.func.value] if type(node.func) is cst.Attribute else []
            pending += [(operand, True) for operand in (*operands, *syntax.positional(node))]
            pending += [(listed.value, True)] if (listed := syntax.keyword(node, "tensors")) else []
    return None


def converted(node: cst.BaseExpression) -> cst.BaseExpression | None:
    """`x` for `x.to(device)` and its like."""
    method = node.func if type(node) is cst.Call else None
    return method.value if type(method) is cst.Attribute and method.attr.value in torch_api.MOVES else None


def _sliced_whole(target: cst.BaseExpression) -> cst.BaseExpression:
    """`x` for `x[:]`."""
    inner = target.slice[0].slice if type(target) is cst.Subscript and len(target.slice) == 1 else None
    return target.value if type(inner) is cst.Slice and not syntax.children(inner) else target  # type: ignore[attr-defined]


def _is_lookup_of(node: cst.BaseExpression, target: cst.BaseExpression) -> bool:
    """`sums.get(key, 0)` for `sums[key]`."""
    return (
        type(target) is cst.Subscript
        and type(node) is cst.Call
        and type(node.func) is cst.Attribute
        and node.func.attr.value == "get"
        and syntax.same(node.func.value, target.value)
    )
