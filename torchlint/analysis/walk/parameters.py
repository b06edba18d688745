"""Binds a function's parameters: to a call's arguments, or to what a caller out of sight may pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import ClassDefinition, Procedure
from torchlint.analysis.facts import Frame, Usage
from torchlint.analysis.values import (
    ANY_KEY,
    Arguments,
    Constant,
    Container,
    Data,
    Instance,
    Link,
    Mark,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import (
    containers,
    inlining,
)
from torchlint.tables import frameworks

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

_PLAIN_ANNOTATIONS = frozenset({"int", "float", "str", "bool", "bytes", "ndarray", "Path"})


def _parameters(procedure: Procedure) -> cst.Parameters:
    return getattr(procedure.node, "params", None) or cst.Parameters()


def bind(walker: Walker, arguments: Arguments) -> None:
    frame = walker.frame
    parameters = _parameters(frame.procedure)
    ordered, keywords = [*parameters.posonly_params, *parameters.params], dict(arguments.keywords)
    for position, parameter in enumerate([*ordered, *parameters.kwonly_params]):
        name = parameter.name.value
        is_positional = position < min(len(ordered), len(arguments.positional))
        value = arguments.positional[position] if is_positional else keywords.pop(name, None)
        if value is None and arguments.spread:
            value = walker.derive(arguments.spread, Link.MAYBE)
        elif value is None:
            value = walker.value(parameter.default) if parameter.default else walker.unknown()
        if type(value) is Constant and (is_positional or name in arguments.keywords or parameter.default):
            value = walker.constant(value.value, passed=value.passed or _is_literal(frame, value))
        elif type(value) is Data and value.kind is ValueKind.UNKNOWN and parameter.annotation:
            _note_annotation(walker, value, parameter.annotation.annotation)
        walker.bind((frame, name), value)
    if type(parameters.star_arg) is cst.Param:
        rest = containers.make(walker, "tuple", arguments.positional[len(ordered) :])
        _bind_rest(walker, parameters.star_arg, rest, arguments)
    if parameters.star_kwarg is not None:
        rest = walker.new(Container("dict"))
        for name, value in keywords.items():
            containers.put(walker, rest, name, value)
        _bind_rest(walker, parameters.star_kwarg, rest, arguments)


def _is_literal(frame: Frame, value: Constant) -> bool:
    """Whether the constant is written in the call, or is the default; one in a variable is a setting."""
    if value.serial > frame.serial:
        return True
    call, caller = frame.call, frame.caller
    return type(call) is cst.Call and any(
        caller is not None and caller.values.get(arg.value) is value and syntax.is_literal(arg.value)
        for arg in call.args
    )


def _bind_rest(walker: Walker, parameter: cst.Param, rest: Container, arguments: Arguments) -> None:
    for value in arguments.spread:
        rest.length = None
        containers.put(walker, rest, ANY_KEY, value)
    walker.bind((walker.frame, parameter.name.value), rest)


def bind_unseen(walker: Walker, frame: Frame, receiver: Value | None) -> dict[str, Value]:
    parameters = _parameters(frame.procedure)
    named = [*parameters.posonly_params, *parameters.params, *parameters.kwonly_params]
    starred = [each for each in (parameters.star_arg, parameters.star_kwarg) if type(each) is cst.Param]
    bound: dict[str, Value] = {}
    for parameter in (*named, *starred):
        if receiver is not None and not bound:
            value = receiver
        else:
            value = _unseen_argument(walker, parameter if parameter not in starred else None)
        bound[parameter.name.value] = value
        walker.bind((frame, parameter.name.value), value)
    return bound


def _unseen_argument(walker: Walker, parameter: cst.Param | None) -> Value:
    value = walker.new(Data(operation="argument"))
    if parameter is not None and parameter.annotation is not None:
        cls = _note_annotation(walker, value, parameter.annotation.annotation)
        if cls is not None:
            with walker.aside(()):
                instance = walker.new(Instance(walker.resolver.lineage(cls)))
            instance.mark(Mark.ARGUMENT)
            return instance
    elif parameter is not None and isinstance(parameter.default, (cst.Integer, cst.Float, cst.SimpleString)):
        value.kind = ValueKind.PLAIN
    value.mark(Mark.ARGUMENT)
    walker.use(value, Usage.ESCAPED)  # Reached only by what is written into it.
    return value


def _note_annotation(walker: Walker, value: Data, annotation: cst.BaseExpression) -> ClassDefinition | None:
    """Take in what an annotation says, and return the project's class that it names, if it is or has a module."""
    name = syntax.dotted(annotation) or (annotation.value.strip("'\"") if type(annotation) is cst.SimpleString else "")
    if name.rpartition(".")[2] in _PLAIN_ANNOTATIONS:
        value.kind = ValueKind.PLAIN if value.operation == "argument" and name != "float" else value.kind
        return None
    is_wanted = name.endswith(("Tensor", "Parameter", "Module")) or (name and value.operation == "argument")
    target = walker.resolver.dotted(walker.frame.procedure.file, name) if is_wanted else None
    if isinstance(target, str) and target.startswith("torch.") and target.endswith(("Tensor", "Parameter", "Buffer")):
        value.kind = ValueKind.TENSOR if value.operation == "argument" else value.kind
    elif isinstance(target, str) and frameworks.is_module_class(target):
        value.mark(Mark.MODULE)
    elif isinstance(target, ClassDefinition) and (
        walker.resolver.lineage(target).is_module or inlining.holds_module(target)
    ):
        return target
    return None
