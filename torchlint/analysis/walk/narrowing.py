"""What `isinstance(x, torch.Tensor)` and its like say about `x` in each branch."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import graphs, syntax
from torchlint.analysis.values import Container, Data, Link
from torchlint.analysis.walk import scopes

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

_TENSOR_METHODS = frozenset({"item", "detach", "cpu", "numpy", "tolist", "data", "backward", "grad_fn"})
_PLAIN_TYPES = frozenset({"int", "float", "Number", "Real", "str", "bool", "ndarray"})


def _tensor_test(test: cst.CSTNode) -> tuple[cst.Name, bool, bool] | None:
    """The variable, the outcome of the test when that is a tensor, and whether nothing else gives that outcome."""
    if type(test) is cst.UnaryOperation and type(test.operator) is cst.Not:
        inner = _tensor_test(test.expression)
        return inner and (inner[0], not inner[1], inner[2])
    if type(test) is cst.Comparison and type(asked := test.left) is cst.Call and syntax.is_name(asked.func, "type"):
        comparison = test.comparisons[0]
        inner = _tensor_test(cst.Call(cst.Name("isinstance"), [*asked.args, cst.Arg(comparison.comparator)]))
        is_positive = isinstance(comparison.operator, (cst.Is, cst.Equal, cst.In))
        return inner and (inner[0], inner[1] == is_positive, False)
    if type(test) is not cst.Call or not test.args or type(subject := test.args[0].value) is not cst.Name:
        return None
    name, second = syntax.last_name(test), test.args[-1].value
    if name == "is_tensor":
        return subject, True, True
    if name == "hasattr" and type(second) is cst.SimpleString and second.value[1:-1] in _TENSOR_METHODS:
        return subject, True, False
    types = syntax.words(second) - {"torch", "np", "numpy", "numbers", "autograd"} if name == "isinstance" else set()
    if types & {"Tensor", "Variable"}:
        return subject, True, types <= {"Tensor", "Variable"}
    return (subject, False, False) if types and types <= _PLAIN_TYPES | {"list", "tuple", "dict"} else None


def outcome(walker: Walker, test: cst.BaseExpression) -> bool | None:
    """The result of a test that has been evaluated, where the kind of its subject decides it."""
    found = _tensor_test(test)
    value = found and walker.frame.values.get(found[0])
    if found and type(value) is Container and found[2]:
        return not found[1]
    if type(value) is Container and type(test) is cst.Call and value.kind in syntax.words(test.args[-1].value):
        return True if value.kind == "dict" else None  # A list may stand for any sequence here.
    return found[1] if found and value and value.suspect and graphs.is_tensor(value) else None


def narrow(walker: Walker, test: cst.CSTNode, holds: bool) -> None:
    """In the branch that no tensor takes, the variable shows no graph of its own, though it may hold some."""
    found = _tensor_test(test)
    if found and found[1] != holds:
        _rule_out_graph(walker, found[0])
    elif type(test) is cst.Attribute and test.attr.value in ("requires_grad", "grad_fn") and not holds:
        _rule_out_graph(walker, test.value)


def narrow_beside_item(walker: Walker, name: cst.Name, other: cst.BaseExpression) -> None:
    """In `x.item() if ... else x`, the bare `x` is a number already."""
    method = other.func if type(other) is cst.Call else None
    if type(method) is cst.Attribute and method.attr.value == "item" and syntax.same(method.value, name):
        walker.value(name)
        _rule_out_graph(walker, name)


def narrow_after_failure(walker: Walker, attempt: cst.BaseSuite) -> None:
    """In a handler, what `try: x.item()` asked for a tensor's method is no tensor."""
    if walker.frame.procedure.index.has("item", "detach"):
        for node in syntax.walk(attempt) if len(attempt.body) == 1 else ():
            if type(node) is cst.Attribute and node.attr.value in _TENSOR_METHODS:
                _rule_out_graph(walker, node.value)


def _rule_out_graph(walker: Walker, name: cst.BaseExpression) -> None:
    value = walker.frame.values.get(name)
    if type(name) is cst.Name and type(value) is Data and value.computed:
        narrowed = walker.derive([value], Link.MAYBE, operation="narrowed")
        narrowed.since = value.since or value.loops
        scopes.write(walker, name.value, narrowed)
