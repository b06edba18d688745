"""Adds `.detach()` to the parts of an expression that carry a graph."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.facts import Frame
from torchlint.analysis.values import Container
from torchlint.findings import Edit
from torchlint.fixes.editor import Editor

# Detaching before these spares the graph node that they would add, and is how people write it.
_COPIES = frozenset({"cpu", "clone", "to", "float"})


def parts(frame: Frame, node: cst.BaseExpression, total: cst.BaseExpression | None) -> Iterator[cst.BaseExpression]:
    """The smallest expressions that make up what is stored, leaving out the `total` that it is added to."""
    inner: list[cst.BaseExpression] | None = None
    holds_total = total is not None and any(each is total for each in syntax.walk(node))
    if node is total:
        inner = []
    elif type(node) is cst.BinaryOperation:
        inner = [node.left, node.right]
    elif type(node) is cst.UnaryOperation:
        inner = [node.expression]
    elif type(node) is cst.IfExp:
        inner = [node.body, node.orelse]
    elif isinstance(node, cst.Tuple | cst.List | cst.Set | cst.Dict):
        inner = [element.value for element in node.elements]
    elif isinstance(node, cst.ListComp | cst.GeneratorExp):
        inner = [node.elt]
    elif type(node) is cst.DictComp:
        inner = [node.value]
    elif type(node) is cst.Call and (holds_total or _builds_record(frame, node)):
        receiver = [node.func.value] if type(node.func) is cst.Attribute and holds_total else []
        inner = [*receiver, *(arg.value for arg in node.args)]
    if inner is None:
        yield node
    else:
        for each in inner:
            yield from parts(frame, each, total)


def _builds_record(frame: Frame, node: cst.Call) -> bool:
    value = frame.values.get(node)
    return type(value) is Container and (bool(value.names) or syntax.is_name(node.func, "dict"))


def edits(editor: Editor, node: cst.BaseExpression) -> list[Edit]:
    """Detach one tensor."""
    while type(node) is cst.Call and type(node.func) is cst.Attribute and node.func.attr.value in _COPIES:
        if syntax.is_name(node.func.value, "torch"):
            break
        node = node.func.value
    return editor.append_call(node, "detach()")
