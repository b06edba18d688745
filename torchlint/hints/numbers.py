"""The whole numbers that the code spells out: widths, shapes and bounds."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import Procedure, Variable
from torchlint.analysis.resolver import Resolver
from torchlint.analysis.values import Constant, Container, Data, Value
from torchlint.hints import settings
from torchlint.project.view import Project
from torchlint.tables import retention, sizes

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    cst.Add: operator.add,
    cst.Subtract: operator.sub,
    cst.Multiply: operator.mul,
    cst.FloorDivide: lambda left, right: left // (right or 1),
}
_MAX_DEPTH = 6
_LIMIT = 10**18
_VOCABULARY = 30_000


def of_value(value: Value | None, project: Project | None = None, depth: int = 0) -> int | None:
    """What the walk knows the number to be; for a list of layer widths, the largest after the input's.

    With a `project`, a setting is taken to have its default.
    """
    if type(value) is Constant:
        return value.value if type(value.value) is int else None
    if type(value) is Container and depth < _MAX_DEPTH:
        return max(
            filter(None, (of_value(each, project, _MAX_DEPTH) for each in value.contents[len(value.contents) > 2 :])),
            default=None,
        )
    if project and value and (name := _field_name(value.identity)):
        return settings.default_of(project, name)
    if type(value) is not Data or value.operation not in ("mul", "attribute") or depth >= _MAX_DEPTH:
        return None
    factors = [of_value(source, project, depth + 1) for source, _ in value.inputs]
    return min(math.prod(filter(None, factors)), _LIMIT) if factors and None not in factors else None


def _field_name(value: Value) -> str | None:
    """`width` for `args.width`, where the walk does not know the object."""
    owner = value.parent
    parts = owner.parts if type(owner) is Data else {}
    return next((name for name, part in parts.items() if part is value and type(name) is str), None)


@dataclass
class KnownNumbers:
    """The numbers in a function that is read, and not walked. `known` has its variables and `self`'s attributes."""

    resolver: Resolver
    procedure: Procedure
    known: dict[str, int] = field(default_factory=dict)

    def bind(self, given: Mapping[int | str, int | None]) -> None:
        """Take the parameters from a call's arguments, by position or keyword, and else from their defaults."""
        parameters = getattr(self.procedure.node, "params", cst.Parameters())
        ordered = [*parameters.posonly_params, *parameters.params]
        for position, parameter in enumerate((*ordered, *parameters.kwonly_params), -bool(self.procedure.owner)):
            name = parameter.name.value
            number = given.get(name, given.get(position, self.of(parameter.default)))
            if number is not None:
                self.known[name] = number

    def assign(self, node: cst.Assign) -> None:
        if (number := self.of(node.value)) is not None:
            self.known.update({name: number for each in node.targets if (name := syntax.dotted(each.target))})

    def of_arguments(self, call: cst.Call) -> dict[int | str, int | None]:
        return {arg.keyword.value if arg.keyword else at: self.of(arg.value) for at, arg in enumerate(call.args)}

    def of(self, node: cst.CSTNode | None, depth: int = 0) -> int | None:
        if node is None or depth > _MAX_DEPTH:
            return None
        if type(node) is cst.Integer:
            return int(node.value) if node.value.isdecimal() and len(node.value) < len(str(_LIMIT)) else None
        if type(node) is cst.BinaryOperation and type(node.operator) in _OPERATORS:
            left, right = self.of(node.left, depth + 1), self.of(node.right, depth + 1)
            return None if left is None or right is None else min(_OPERATORS[type(node.operator)](left, right), _LIMIT)
        if isinstance(node, cst.List | cst.Tuple):
            return max(
                filter(None, (self.of(each.value, depth + 1) for each in node.elements[len(node.elements) > 2 :])),
                default=None,
            )
        if type(node) is cst.Subscript:
            return self.of(node.value, depth + 1)
        name = syntax.dotted(node) or ""
        if name in self.known:
            return self.known[name]
        if sizes.is_vocabulary(name):
            return _VOCABULARY
        if type(node) is cst.Attribute and syntax.last_name(node.value) in retention.SETTINGS:
            return settings.default_of(self.resolver.project, node.attr.value)
        return self._of_global(name, depth)

    def _of_global(self, name: str, depth: int) -> int | None:
        variable = self.resolver.dotted(self.procedure.file, name)
        if not isinstance(variable, Variable):
            return None
        top = KnownNumbers(self.resolver, variable.file.top)
        assignments = (each for each in syntax.statements(top.procedure.body) if type(each) is cst.Assign)
        own = (each for each in assignments if syntax.is_name(each.targets[0].target, variable.name))
        return top.of(next((each.value for each in own), None), depth + 1)
