"""Calls, by what is called."""

from __future__ import annotations

import re
from collections.abc import Container

from torchlint.proofs.libraries import command_line, forward, modules, packages, tensors, text
from torchlint.proofs.python import attributes, classes, containers, functions, iteration, unknown, wrappers
from torchlint.proofs.state.objects import (
    NOTHING,
    SCALAR,
    Arguments,
    BoundMethod,
    BuiltinMethod,
    Class,
    Collection,
    CommandLine,
    Constant,
    Function,
    Imported,
    Instance,
    Iterator,
    Key,
    Layer,
    Object,
    PackageData,
    Scalar,
    Scope,
    Tensor,
    TensorMethod,
    Value,
    Wrapper,
    only,
)
from torchlint.proofs.state.visit import Visit

_READING_FIELD = re.compile(r"\{\w*[.[]")


def call(visit: Visit, callee: Value, arguments: Arguments) -> Value:
    result, node = NOTHING, visit.node
    has_instances = has_layers = False
    for each in callee:
        kind = type(each)
        if kind is Instance:
            has_instances = True
        elif kind is Layer:
            has_layers = True
        elif type(each) is Wrapper:
            result |= _call_holder(visit, each, arguments)
        else:
            result |= _call(visit, each, arguments)
        visit.node = node
    if not (has_layers or has_instances):
        return result
    for layer in forward.distinct(visit, callee) if has_layers else ():
        result |= _call_holder(visit, layer, arguments)
        visit.node = node
    for cls, instances in classes.by_class(callee).items() if has_instances else ():
        if classes.torch_bases(visit, cls) and not classes.members(visit, cls, "__call__"):
            result |= forward.call(visit, instances, arguments)
        elif (key := ("call", instances)) not in visit.visiting:  # Under a computed name it may hold itself.
            visit.visiting.add(key)
            result |= call_method(visit, instances, "__call__", arguments)
            visit.visiting.remove(key)
        else:
            result |= unknown.run(visit, instances | arguments.everything)
    return result


def _call_holder(visit: Visit, callee: Layer | Wrapper, arguments: Arguments) -> Value:
    """One that is made in a loop, or is put inside a package's model, may hold itself."""
    if (key := ("call", callee)) not in visit.visiting:
        visit.visiting.add(key)
        result = _call(visit, callee, arguments)
        visit.visiting.remove(key)
        return result
    given = arguments.everything
    if isinstance(callee, Wrapper):
        return unknown.run(visit, callee.alone | given)
    return given | tensors.derive(visit, given | tensors.parameters(visit), callee)


def _call(visit: Visit, callee: Object, arguments: Arguments) -> Value:
    if visit.program.has_graph_text and not isinstance(callee, (Function, BoundMethod)) and not text.may_take(callee):
        text.forbid(visit, arguments.everything)
    if isinstance(callee, TensorMethod):
        return tensors.call_method(visit, callee.tensors, callee.name, arguments)
    if isinstance(callee, BuiltinMethod):
        return _call_builtin_method(visit, callee.receiver, callee.name, arguments)
    if isinstance(callee, Imported):
        replacements = visit.read(callee, Key.INNER)  # As for `builtins.print = log`.
        return packages.call(visit, callee.name, arguments) | call(visit, replacements, arguments)
    if isinstance(callee, Function):
        return functions.call(visit, callee, arguments)
    if isinstance(callee, BoundMethod):
        return call(visit, callee.function.alone, arguments.after(callee.receivers))
    if isinstance(callee, Layer):
        return forward.call(visit, callee.alone, arguments)
    if isinstance(callee, Class):
        return classes.instantiate(visit, callee, arguments)
    if isinstance(callee, Wrapper):
        return wrappers.call(visit, callee, arguments)
    if isinstance(callee, PackageData):
        return packages.call_method(visit, callee, "__call__", arguments)
    if isinstance(callee, (Scalar, Tensor, Collection, Scope)):
        return NOTHING  # It raises.
    return unknown.run(visit, callee.alone | arguments.everything)


def _call_builtin_method(visit: Visit, receiver: Object, name: str, arguments: Arguments) -> Value:
    if isinstance(receiver, Collection):
        return containers.call_method(visit, receiver, name, arguments)
    if isinstance(receiver, (Layer, Instance)):
        return modules.call_method(visit, receiver, name, arguments)
    if isinstance(receiver, PackageData):
        return packages.call_method(visit, receiver, name, arguments)
    if isinstance(receiver, CommandLine):
        return command_line.call_method(visit, receiver, name, arguments)
    if isinstance(receiver, Scalar):
        if name == "format":
            return _format(visit, receiver, arguments.everything)
        text.forbid(visit, receiver.alone)
        if name in ("format_map", "translate") or name.startswith("__"):
            return unknown.run(visit, arguments.everything)
        if name == "join":
            text.forbid(visit, iteration.items(visit, arguments.everything))
        return visit.collection("list", SCALAR).alone if "split" in name else SCALAR
    if isinstance(receiver, Iterator):
        return iteration.items(visit, receiver.alone)
    if isinstance(receiver, Wrapper):
        visit.write(receiver, Key.INNER, arguments.everything)
        return receiver.alone
    return tensors.call_on_unknown(visit, arguments)


def _format(visit: Visit, template: Scalar, given: Value) -> Value:
    """A field such as `{0.weight}` reads from its argument."""
    is_computed = not isinstance(template, Constant)
    if (is_computed and only(given, Instance)) or _READING_FIELD.search(str(getattr(template, "value", ""))):
        unknown.run(visit, given)
    return text.by_format(visit, template, given)


def call_method(visit: Visit, receivers: Value, name: str, arguments: Arguments) -> Value:
    """Nothing, where they have no such method."""
    return receivers and call(visit, attributes.find(visit, receivers, name, is_called=True), arguments)


def is_builtin(callee: Value, names: Container[str]) -> bool:
    return all(isinstance(each, Imported) and each.name.removeprefix("builtins.") in names for each in callee)


def spread(visit: Visit, arguments: Arguments, value: Value) -> None:
    """`*value`."""
    lengths = {each.length if isinstance(each, Collection) else None for each in value}
    length = lengths.pop() if len(lengths) == 1 else None
    if length is None:
        arguments.more_positional |= iteration.items(visit, value)
    else:
        for item in iteration.unpack(visit, value, length):
            arguments.add(item)


def spread_keywords(visit: Visit, arguments: Arguments, value: Value) -> None:
    """`**value`."""
    arguments.has_optional_keywords = True
    for each in value:
        if isinstance(each, Collection):
            for name, held in visit.named(each).items():
                arguments.keywords[name] = held.union(arguments.keywords.get(name, ()))
            arguments.more_keywords |= visit.read(each, Key.ANY)
        else:
            arguments.more_keywords |= containers.values_of(visit, each)
