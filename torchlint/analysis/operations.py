"""A call by the real name of its operation, however it is spelt: `x.sum(0)`, `torch.sum(x, dim=0)`, `F.softmax(x)`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.imports import imports_of
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.resolver import Target
from torchlint.analysis.subject import Subject
from torchlint.tables import torch_api

_OPERATOR_MODULES = frozenset({"torch", "torch.special", "torch.linalg", "torch.nn.functional"})


@dataclass(frozen=True)
class Operation:
    """`name` applied to `operand`, which is a method's receiver or a function's first argument."""

    node: cst.Call
    name: str
    operand: cst.BaseExpression
    others: tuple[cst.Arg, ...]

    def argument(self, position: int, *keywords: str) -> cst.BaseExpression | None:
        """Positions count from the argument after the operand."""
        positional = [each.value for each in self.others if not each.keyword]
        named = (each.value for each in self.others if each.keyword and each.keyword.value in keywords)
        return positional[position] if 0 <= position < len(positional) else next(named, None)

    @property
    def dimension(self) -> int | None:
        """For reductions and the like, whose first argument it is."""
        return integer(self.argument(0, "dim", "axis"))


def integer(node: cst.CSTNode | None) -> int | None:
    if type(node) is cst.UnaryOperation and type(node.operator) is cst.Minus and type(node.expression) is cst.Integer:
        return -node.expression.evaluated_value
    return node.evaluated_value if type(node) is cst.Integer else None


def text(node: cst.CSTNode | None) -> str | None:
    """The value of a plain string literal."""
    return node.raw_value if type(node) is cst.SimpleString else None


def key(node: cst.CSTNode) -> str | None:
    """`loss`, for `x["loss"]`."""
    return text(getattr(node.slice[0].slice, "value", None)) if type(node) is cst.Subscript else None


def target_of(subject: Subject, node: cst.CSTNode) -> Target | None:
    """What a dotted name means here, unless it starts with a variable."""
    first, *rest = (syntax.dotted(node) or "").split(".")
    procedure, resolver = subject.procedure, subject.subjects.call_graph.resolver
    if not first or first in lifetimes_of(subject).names:
        return None
    local = subject.once(_local_imports, dict[str, Target | None]())
    found = local[first] if first in local else resolver.name(procedure.file, first)
    for part in rest:
        found = found and resolver.member(found, part)
    return found


def _local_imports(subject: Subject) -> dict[str, Target | None]:
    procedure, resolver = subject.procedure, subject.subjects.call_graph.resolver
    statements = () if procedure.is_top_level else syntax.statements(procedure.body)
    return {
        name: resolver.imported(procedure.file, imported)
        for statement in statements
        if isinstance(statement, (cst.Import, cst.ImportFrom))
        for name, imported in imports_of(statement)
    }


def callee(subject: Subject, node: cst.CSTNode | None) -> str:
    """The full name of what `node` calls, if it is a call of something outside the project."""
    target = target_of(subject, node.func) if type(node) is cst.Call else None
    return target if isinstance(target, str) else ""


def calls(subject: Subject, *last_names: str) -> list[cst.Call]:
    """The function's own calls, in the order of the text; given names, those that are spelt with one."""
    found = subject.once(_calls, list[cst.Call]())
    return [call for call in found if syntax.last_name(call) in last_names] if last_names else found


def _calls(subject: Subject) -> list[cst.Call]:
    return [node for node in subject.procedure.own_nodes if type(node) is cst.Call]


def call_given(subject: Subject, node: cst.CSTNode) -> cst.Call | None:
    """The call of which `node` is an argument."""
    parent = subject.parents.get(node)
    call = subject.parents.get(parent) if type(parent) is cst.Arg else None
    return call if type(call) is cst.Call else None


def operation(subject: Subject, node: cst.CSTNode | None) -> Operation | None:
    if type(node) is not cst.Call:
        return None
    module, _, name = callee(subject, node).rpartition(".")
    if module in _OPERATOR_MODULES and node.args and not node.args[0].star:
        first = syntax.keyword(node, "input") or node.args[0]
        return Operation(node, name, first.value, tuple(each for each in node.args if each is not first))
    if not module and type(node.func) is cst.Attribute:
        return Operation(node, node.func.attr.value, node.func.value, tuple(node.args))
    return None


def is_of_torch(subject: Subject, node: cst.CSTNode) -> bool:
    """Whether it is one of the operations that the tables know."""
    found = operation(subject, node)
    return found is not None and (found.name in torch_api.DIFFERENTIABLE or found.name in torch_api.DISCRETE)


def applied_to(subject: Subject, node: cst.CSTNode) -> Operation | None:
    """The operation whose operand is `node`."""
    parent = subject.parents.get(node)
    found = operation(subject, subject.parents.get(parent)) if isinstance(parent, (cst.Attribute, cst.Arg)) else None
    return found if found and found.operand is node else None


def is_only_described(subject: Subject, node: cst.CSTNode) -> bool:
    """Whether this use asks for the shape, the device or the like, and not for the values."""
    parent = subject.parents.get(node)
    if type(parent) is cst.Attribute:
        return parent.attr.value in torch_api.METADATA_ATTRIBUTES or parent.attr.value in torch_api.METADATA
    if type(parent) is cst.Comparison:
        return syntax.is_name(parent.comparisons[0].comparator, "None")
    return callee(subject, call_given(subject, node)) in ("builtins.len", "builtins.isinstance", "builtins.type")


def loops_around(subject: Subject, node: cst.CSTNode) -> list[cst.For | cst.While]:
    """Innermost first."""
    chain = [node, *subject.ancestors(node)]
    pairs = pairwise(chain)
    return [outer for inner, outer in pairs if isinstance(outer, (cst.For, cst.While)) and inner is outer.body]
