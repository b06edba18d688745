"""Calls, by what is called."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax, traits
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.values import (
    ANY_KEY,
    Arguments,
    Choice,
    Class,
    Constant,
    Container,
    Foreign,
    Function,
    Instance,
    Layer,
    Link,
    Mark,
    RecordClass,
    Switch,
    Value,
)
from torchlint.analysis.walk import (
    attributes,
    containers,
    control,
    foreign,
    frames,
    inlining,
    methods,
    modules,
    tensors,
    unseen,
)

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

_MAX_OPTIONS_CALLED = 4


def evaluate(walker: Walker, node: cst.Call) -> Value:
    start, function = walker.tick(), node.func
    if type(function) is cst.Attribute:
        if type(function.value) is cst.Call and syntax.is_name(function.value.func, "super"):
            result = methods.call_super(walker, function.attr.value, _arguments(walker, node), node)
        else:
            receiver = walker.value(function.value)
            result = methods.call(walker, receiver, function.attr.value, _arguments(walker, node), node)
    else:
        result = call(walker, walker.value(function), _arguments(walker, node), node)
    walker.frame.extents[node] = range(start, walker.tick())
    return result


def _arguments(walker: Walker, node: cst.Call) -> Arguments:
    arguments = Arguments([], {}, [])
    for arg in node.args:
        value = walker.value(arg.value)
        if arg.keyword:
            arguments.keywords[arg.keyword.value] = value
        elif not arg.star:
            (arguments.spread if arguments.spread else arguments.positional).append(value)
        elif type(value) is not Container or ANY_KEY in value.cells or value.unknown_contents or value.shuffled:
            arguments.spread.append(containers.values_of(walker, value))
        elif arg.star == "**":
            arguments.keywords.update({str(key): containers.get(walker, value, key) for key in list(value.cells)})
        elif value.length is not None and not arguments.spread:
            arguments.positional.extend(containers.get(walker, value, index) for index in range(value.length))
        elif value.cells:
            arguments.spread.append(containers.get(walker, value))
    return arguments


def call(walker: Walker, callee: Value, arguments: Arguments, node: cst.CSTNode) -> Value:
    if type(callee) is Foreign:
        return foreign.call(walker, callee.name, arguments, node)
    if type(callee) is Function:
        if not inlining.matters(walker, callee, arguments):
            return unseen.passed_over(walker, callee, arguments, node)
        if frames.may_enter(walker, callee.procedure):
            return frames.enter(walker, callee, arguments, node)
        return unseen.not_entered(walker, callee, arguments, node)
    if type(callee) is Class:
        return _construct(walker, callee, arguments, node)
    if type(callee) is Choice:
        return _call_any(walker, callee, arguments, node)
    if type(callee) is Instance and not callee.lineage.is_module:
        if procedure := callee.lineage.method("__call__"):
            return call(walker, walker.new(Function(procedure, callee.closure, callee)), arguments, node)
        return unseen.call(walker, syntax.last_name(node), callee, arguments, node)
    if type(callee) is RecordClass:
        return _record(walker, callee.names, arguments)
    if type(callee) is Switch and arguments.values and type(wrapped := arguments.values[0]) is Function:
        switched = walker.new(Function(wrapped.procedure, wrapped.closure, wrapped.receiver, wrapped.bound))
        switched.grad = callee.grad
        return switched
    if callee.has(Mark.METRIC):
        return tensors.measure(walker, arguments.values)
    if tensors.is_plain(callee):
        return tensors.consume(walker, arguments.values)
    return modules.forward(walker, callee, arguments, node)


def _call_any(walker: Walker, choice: Choice, arguments: Arguments, node: cst.CSTNode) -> Value:
    results, branches = [], control.Branches(walker)
    options = [option for option in choice.options if not _is_of_other_branch(walker, option)] or choice.options
    for option in options[:_MAX_OPTIONS_CALLED]:
        mark = walker.bindings.mark()
        if type(option) is Layer or (type(option) is Instance and option.lineage.is_module):
            results.append(modules.forward(walker, option, arguments, node, choice.loops))
        else:
            results.append(call(walker, option, arguments, node))
        branches.add(walker.bindings.undo(mark))
    branches.merge()
    if not all(isinstance(option, (Layer, Class, Instance)) for option in options[_MAX_OPTIONS_CALLED:]):
        results.append(unseen.call(walker, syntax.last_name(node), None, arguments, node))
    return containers.join(walker, results)


def _is_of_other_branch(walker: Walker, option: Value) -> bool:
    """What was made under `if args.graph` is not what runs under the `else` of the same test."""
    made_under = option.made_under if type(option) is Instance else ()
    return any(guard.excludes(other) for guard in made_under for other in walker.guards)


def _record(walker: Walker, fields: tuple[str, ...], arguments: Arguments) -> Container:
    record = walker.new(Container("tuple", len(fields)))
    record.names = fields
    for position, name in enumerate(fields):
        if (value := arguments.get(position, name)) is not None:
            containers.put(walker, record, position, value)
    for value in arguments.spread:
        containers.put(walker, record, ANY_KEY, value)
    return record


def _construct(walker: Walker, cls: Class, arguments: Arguments, node: cst.CSTNode) -> Value:
    lineage = walker.resolver.lineage(cls.definition)
    init = lineage.method("__init__")
    fields = tuple(name for each in reversed(lineage.classes) for name in each.fields)
    if init is None and fields and not any(each.methods for each in lineage.classes):
        record = _record(walker, fields, arguments)
        if not any(base.endswith("NamedTuple") for base in lineage.foreign):
            record.kind = "record"
        return record
    instance = walker.new(Instance(lineage, cls.closure))
    instance.made_with, instance.made_under = arguments, walker.guards
    for arg in getattr(node, "args", ()):  # `__init__` may run later, when this call is no longer in sight.
        if syntax.is_literal(arg.value) and type(literal := walker.frame.values.get(arg.value)) is Constant:
            literal.passed = True
    if lineage.is_module:
        walker.modules.append(instance)
        if _asks_to_freeze(arguments):
            instance.mark(Mark.FROZEN)
    if init is None:
        for position, name in enumerate(fields):
            if (value := arguments.get(position, name)) is not None:
                attributes.assign(walker, instance, name, value, node)
        if not fields or arguments.spread:
            for value in arguments.values:
                containers.absorb(walker, instance, value)
    elif lineage.is_module or walker.frame.is_setup or not _works_at_once(init, arguments):
        instance.pending = True
        for value in arguments.values:
            walker.link(value, instance, Link.MAYBE)
        is_given_module = any(map(inlining.is_module, arguments.values))
        if is_given_module and (init.index.mentions("requires_grad", "register_forward") or init.index.calls("eval")):
            attributes.prepare(walker, instance)
    else:
        call(walker, walker.new(Function(init, cls.closure, instance)), arguments, node)
    return instance


def _asks_to_freeze(arguments: Arguments) -> bool:
    flags = {name: value.value for name, value in arguments.keywords.items() if type(value) is Constant}
    return flags.get("requires_grad") is False or flags.get("trainable") is False or flags.get("freeze") is True


def _works_at_once(init: Procedure, arguments: Arguments) -> bool:
    """Whether a constructor may use a graph or make a hook, so that it cannot wait until an attribute is read."""
    return (
        any(value.suspect for value in arguments.values)
        or traits.calls_backward(init.index)
        or traits.adds_hook(init.index)
    )
