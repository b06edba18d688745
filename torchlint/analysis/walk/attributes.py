"""Reading and writing attributes, and finding out what an object's attributes hold when it comes from elsewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax, traits
from torchlint.analysis.definitions import ClassDefinition, Procedure
from torchlint.analysis.facts import Assignment, Frame, Keeper, NeedsGradMode, Read, Usage
from torchlint.analysis.values import (
    Arguments,
    Choice,
    Class,
    Constant,
    Container,
    Data,
    Foreign,
    Function,
    Instance,
    Layer,
    Link,
    Mark,
    ProjectModule,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import containers, frames, inlining, modules, scopes, tensors
from torchlint.analysis.walk.state import Bound, Changes
from torchlint.tables import frameworks

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

_MAX_PREPARING_METHODS = 3
_MAX_HOLDERS = 16


def get(walker: Walker, owner: Value, name: str, node: cst.CSTNode) -> Value:
    if type(owner) is Foreign:
        return walker.new(Foreign(f"{owner.name}.{name}"))
    if name == "module" and _is_wrapped(walker, owner):
        return owner
    if type(owner) is Instance:
        return _of_instance(walker, owner, name, node)
    if isinstance(owner, Data):
        return tensors.attribute(walker, owner, name) or _of_unknown(walker, owner, name, node)
    if type(owner) is Layer:
        return _of_layer(walker, owner, name, node)
    if type(owner) is ProjectModule:
        target = walker.resolver.member(owner.package, name)
        return scopes.materialise(walker, target) if target else walker.unknown()
    if type(owner) is Choice:
        return picked(walker, owner, [get(walker, option, name, node) for option in owner.options])
    if type(owner) is Container:
        if name == "__dict__":
            return containers.fields_of(walker, owner)
        return containers.get(walker, owner, owner.key_of_field(name))
    if type(owner) is Class and (method := walker.resolver.lineage(owner.definition).method(name)):
        receiver = owner if "classmethod" in method.decorator_names else None
        return walker.new(Function(method, owner.closure, receiver))
    if type(owner) is Class and (constant := owner.definition.constants.get(name)) is not None:
        target = walker.resolver.expression(owner.definition.file, constant)
        if isinstance(target, (Procedure, ClassDefinition)):
            return scopes.materialise(walker, target)
        if not isinstance(shared := _class_variable(walker, owner.definition, name, owner.closure), Data):
            return shared
    result = walker.unknown()
    walker.use(result, Usage.ESCAPED)
    return result


def _is_wrapped(walker: Walker, owner: Value) -> bool:
    """`DataParallel(model)` stands for `model`, so its `module` does too."""
    if type(owner) is not Instance:
        return type(owner) is Layer and bool(owner.name)
    is_own = any("module" in cls.setters or "module" in cls.methods for cls in owner.lineage.classes)
    return owner.lineage.is_module and not is_own and (owner, "module") not in walker.bindings.current


def picked(walker: Walker, choice: Choice, results: list[Value]) -> Value:
    """Join what each option gave, remembering that it varies as the choice does."""
    result = containers.join(walker, results)
    if isinstance(result, (Data, Container)):
        return result
    varying = walker.new(Choice(result.options if type(result) is Choice else [result]))
    varying.loops = choice.loops
    return varying


def _of_instance(walker: Walker, owner: Instance, name: str, node: cst.CSTNode) -> Value:
    if (owner, name) not in walker.bindings.current and name not in owner.fields:
        if method := owner.lineage.method(name):
            return _bound_method(walker, owner, method, node)
        if name == "__class__":
            return walker.new(Class(owner.lineage.classes[0]))
        if name == "training":
            return walker.plain()
    value = current(walker, owner, name)
    is_state = type(value) is Data and (value.kind is not ValueKind.UNKNOWN or value.suspect)
    if type(value) is Data and is_state and _is_left_from_training(walker, owner, name):
        return walker.derive([value], Link.CUT, value.kind)
    if isinstance(value, (Data, Container)):
        walker.record(Read(owner, name, value), node)
    return value


def _is_left_from_training(walker: Walker, owner: Instance, name: str) -> bool:
    """Whether this reads, outside training, a statistic that an earlier call stored. Its graph is of no use there."""
    is_training = any(holds and syntax.dotted(test) == "self.training" for test, holds in walker.guards)
    if is_training or not any(guard.excludes_training for guard in walker.guards):
        return False
    bound = walker.bindings.current.get((owner, name))
    is_stale = bound is None or bound.value.serial < walker.frame.serial or bound.value is owner.fields.get(name)
    return is_stale and bound is not None and not bound.value.has(Mark.PARAMETER)


def _bound_method(walker: Walker, owner: Instance, method: Procedure, node: cst.CSTNode) -> Value:
    decorators = method.decorator_names
    receiver: Value | None = owner
    if "staticmethod" in decorators:
        receiver = None
    elif "classmethod" in decorators:
        receiver = walker.new(Class(owner.lineage.classes[0]))
    function = walker.new(Function(method, owner.closure, receiver))
    if any(decorator.endswith("property") for decorator in decorators):
        return walker.call(function, Arguments(), node)
    return function


def current(walker: Walker, owner: Value, name: str) -> Value:
    """What an attribute holds now."""
    slot = (owner, name)
    if slot not in walker.bindings.current:
        first = _first_value(walker, owner, name) if type(owner) is Instance else part(walker, owner, name)
        walker.bindings.current[slot] = Bound(first, owner.loops)
    held = walker.bindings.current[slot].value
    if type(owner) is Instance and type(held) is Constant and _is_chosen_once(owner, name, held):
        return held
    return scopes.read(walker, slot) or walker.unknown()


def _first_value(walker: Walker, owner: Instance, name: str) -> Value:
    prepare(walker, owner, name)
    with walker.aside(owner.loops):
        value = owner.fields.get(name) or _class_constant(walker, owner, name)
        if value is None or (type(value) is Constant and value.value in (None, ...)):
            value = walker.derive([value] if value else [], Link.SAME, operation="attribute")
        elif type(value) is Constant and not owner.loops and not _is_chosen_once(owner, name, value):
            value = walker.derive([value], Link.SAME, ValueKind.PLAIN, "attribute")
        owner.fields[name] = value
        _adopt(owner, value)
        if _is_read_by_name(owner, name):
            walker.use(value, Usage.INSPECTED)
        if owner.unknown_contents is not None and isinstance(value, (Data, Container, Instance)):
            containers.absorb(walker, value, owner.unknown_contents)
        if not owner.loops and isinstance(value, (Data, Container)):
            _keep(walker, owner, name, value)
        elif isinstance(value, (Data, Container)):
            walker.link(value, owner, Link.MAYBE)
    return value


def _is_chosen_once(owner: Instance, name: str, value: Constant) -> bool:
    """A word that was passed to the constructor, and that no other method replaces, picks a variant for good."""
    setters = (method for cls in owner.lineage.classes for method in cls.setters.get(name, ()))
    return value.passed and isinstance(value.value, str) and all(method.name == "__init__" for method in setters)


def _adopt(owner: Value, value: Value) -> None:
    if value.identity.parent is None and not isinstance(value, (Constant, Foreign, Function)):
        value.identity.parent = owner
        if type(value) is Container:
            for child in value.contents:
                _adopt(owner, child)


def _keep(walker: Walker, owner: Value, name: str, value: Value) -> None:
    if type(owner) is Instance:
        first = owner.fields.get(name)
        walker.use(value, Usage.KEPT, Keeper(name, owner.lineage.classes[0], bool(first and first.has(Mark.BUFFER))))
    else:
        walker.use(value, Usage.KEPT, Keeper(name, None))


def _class_constant(walker: Walker, owner: Instance, name: str) -> Value | None:
    for cls in owner.lineage.classes:
        if (node := cls.constants.get(name)) is not None:
            if type(node) is cst.Name and node.value in cls.methods:
                return walker.new(Function(cls.methods[node.value], owner.closure, owner))
            return _class_variable(walker, cls, name, owner.closure)
    return None


def _class_variable(walker: Walker, cls: ClassDefinition, name: str, closure: Frame | None) -> Value:
    """One value, whether it is read through the class or through an object."""
    if (cls, name) not in walker.class_variables:
        walker.class_variables[cls, name] = walker.unknown()  # Ends cycles.
        with walker.aside(()):
            walker.frame = Frame(cls.scope, walker.tick(), None, None, closure, (), (), is_setup=True)
            value = walker.class_variables[cls, name] = walker.value(cls.constants[name])
        if type(value) is Container and traits.reads_through(cls.file.index, (cls.name, "cls"), name):
            walker.use(value, Usage.ESCAPED)  # Other functions may read it through the class.
    return walker.class_variables[cls, name]


def _is_read_by_name(owner: Instance, name: str) -> bool:
    return any(name in traits.indirect_attributes(cls.file.index) for cls in owner.lineage.classes)


def prepare(walker: Walker, owner: Instance, name: str = "") -> None:
    """Walk the code that has set up the attribute `name` by now."""
    if owner.pending and owner.made_with is not None:
        owner.pending = False
        if init := owner.lineage.method("__init__"):
            _walk_as_setup(walker, owner, init, owner.made_with)
    if not name or (owner.made_with is not None and name in owner.fields) or (owner, name) in walker.asked:
        return
    walker.asked.add((owner, name))
    active = {frame.procedure for frame in walker.frame.stack()}
    for method in inlining.setters(owner, name, walker.frame.procedure)[:_MAX_PREPARING_METHODS]:
        known = owner.fields.get(name)
        is_wanted = known is None or type(known) is Constant or method.index.mentions("requires_grad")
        if is_wanted and method not in owner.prepared and method not in active:
            _walk_as_setup(walker, owner, method, None)


def _walk_as_setup(walker: Walker, owner: Instance, method: Procedure, arguments: Arguments | None) -> None:
    owner.prepared.add(method)
    mark = walker.bindings.mark()
    with walker.aside(owner.loops):
        frames.run_as_setup(walker, walker.new(Function(method, owner.closure, owner)), arguments)
        settle(walker, walker.bindings.undo(mark))


def settle(walker: Walker, made: Changes) -> None:
    """Keep what setup code assigned, whatever branch the walk is in."""
    for (owner, name), bound in made.items():
        if type(owner) is Instance:
            known = owner.fields.get(name)
            if known is None or type(known) is Constant or (owner, name) not in walker.bindings.current:
                owner.fields[name] = bound.value
                _adopt(owner, bound.value)
            elif type(known) is Data and known.operation == "attribute":  # Setup code read it before it set it.
                owner.fields[name] = bound.value
                del walker.bindings.current[owner, name]
        elif isinstance(owner, Frame) and not owner.procedure.is_top_level:
            walker.bindings.current[owner, name] = bound
        elif isinstance(owner, (Data, Layer)):
            owner.parts.setdefault(name, bound.value)


def _of_layer(walker: Walker, owner: Layer, name: str, node: cst.CSTNode) -> Value:
    if name in ("training", "in_features", "out_features", "config", "device"):
        return walker.plain()
    value = current(walker, owner, name)
    if name.startswith(("weight", "bias")) and type(value) is Data:
        value.kind = ValueKind.TENSOR
        value.mark(Mark.PARAMETER)
    elif not owner.name and isinstance(value, Data):
        walker.record(Read(owner, name, value), node)
        value = walker.alias(value) if type(value) is Data else value
        for held in _in_any_module(walker, name):
            walker.link(held, value, Link.MAYBE)
    return value


def _in_any_module(walker: Walker, name: str) -> list[Value]:
    """What the project's modules hold under `name`. A walk over `model.modules()` may come to any of them."""
    owners = [each for each in walker.modules if any(name in cls.setters for cls in each.lineage.classes)]
    return [current(walker, owner, name) for owner in owners[-_MAX_HOLDERS:]]


def _of_unknown(walker: Walker, owner: Data, name: str, node: cst.CSTNode) -> Value:
    if owner.kind is ValueKind.PLAIN and owner.operation != "attribute":
        return walker.plain(owner)
    identity = owner.identity
    if not isinstance(identity, Data):
        return walker.derive([owner], Link.MAYBE)
    value = current(walker, identity, name)
    walker.record(Read(identity, name, value), node)
    if identity is owner or type(value) is not Data:
        return value
    result = walker.alias(value)
    walker.link(owner, result, Link.GUESS if name in frameworks.OUTPUT_FIELDS else Link.MAYBE)
    return result


def part(walker: Walker, owner: Value, key: object) -> Value:
    """An attribute or entry of something unknown. The same one each time, so that what is learnt of it stays."""
    parts = owner.parts if isinstance(owner, (Data, Layer, Instance)) else {}
    if key not in parts:
        is_output = type(owner) is Data and owner.computed
        # By convention the first thing that a model returns, or one with a well-known name, is a tensor.
        is_conventional = is_output and (key == 0 or key in frameworks.OUTPUT_FIELDS)
        is_known = is_conventional and type(owner) is Data and owner.operation == "model output"
        link = Link.OPERATION if is_known else Link.GUESS if is_conventional else Link.MAYBE
        result = parts[key] = walker.derive([owner], link, operation="part")
        result.parent, result.loops = owner, owner.loops
        if isinstance(key, str) and not is_output and getattr(owner, "operation", "") != "entry":
            walker.use(result, Usage.KEPT, Keeper(key, None))
    return parts[key]


def assign(walker: Walker, owner: Value, name: str, value: Value, node: cst.CSTNode) -> None:
    if type(owner) is Choice:
        for option in owner.options:
            if type(option) is Instance and len(owner.options) > 1:
                option.shared = True
            assign(walker, option, name, value, node)
        if name == "requires_grad":
            modules.set_requires_grad(walker, owner, value, is_attribute=True)
        return
    walker.record(Assignment(owner, name, value), node)
    if (
        name == "forward"
        and owner is not walker.frame.receiver
        and walker.frame.procedure.file.index.mentions("backward")
    ):
        walker.record(NeedsGradMode(), node)  # A patched `forward` may keep activations, as a hook does.
    if name == "requires_grad":
        modules.set_requires_grad(walker, owner, value, is_attribute=True)
    elif name == "volatile":
        owner.mark(Mark.VOLATILE)
    elif (
        name == "data" and isinstance(owner, Data) and (owner.kind is ValueKind.TENSOR or owner.operation == "element")
    ):
        walker.use(value, Usage.CONSUMED)
    elif type(owner) is Instance:
        _assign_on_instance(walker, owner, name, value)
    elif type(owner) is Container:
        containers.put(walker, owner, owner.key_of_field(name), value)
    else:
        if type(owner) is Data and name == "loss":
            owner.witness = None
        if type(owner) is Layer and not owner.name and type(value) is Container:
            for held in _in_any_module(walker, name):
                containers.absorb(walker, value, held)
        if isinstance(owner, (Data, Layer)):
            walker.bind((owner.identity, name), value)
            walker.link(value, owner, Link.MAYBE)
        _keep(walker, owner, name, value)


def _assign_on_instance(walker: Walker, owner: Instance, name: str, value: Value) -> None:
    prepare(walker, owner)
    _adopt(owner, value)
    owner.suspect |= value.suspect
    if owner.loops:
        walker.link(value, owner, Link.MAYBE)
    elif not walker.frame.is_setup and type(value) is not Constant:
        _keep(walker, owner, name, value)
    if _is_read_by_name(owner, name):
        walker.use(value, Usage.INSPECTED)
    if any(base.lower().endswith("dict") for base in owner.lineage.foreign):  # Its attributes may be its entries.
        walker.use(value, Usage.ESCAPED)
    setter = owner.lineage.method(name)
    if setter is not None and "property" in setter.decorator_names:
        walker.use(value, Usage.ESCAPED)
        return
    if owner.shared and (owner, name) in walker.bindings.current:
        value = containers.join(walker, [value, current(walker, owner, name)])
    walker.bind((owner, name), value)
