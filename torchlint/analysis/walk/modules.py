"""Modules: calling them, freezing them, their modes and their hooks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import graphs, syntax, traits
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.facts import Forward, Loops, ModeChange, NeedsGradMode, OptimizerCall, Source, Usage
from torchlint.analysis.summaries import Summary
from torchlint.analysis.values import (
    Arguments,
    Choice,
    Constant,
    Container,
    Data,
    Function,
    Grad,
    Instance,
    Layer,
    Link,
    Mark,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import assignments, attributes, containers, frames, iteration, tensors, unseen
from torchlint.tables import frameworks, names, torch_api

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

_MAX_MODULE_DEPTH = 3
_MAX_HOOKS = 8


def layer(walker: Walker, full_name: str, arguments: Arguments) -> Value:
    """Construct something from `torch.nn`."""
    name = full_name.rpartition(".")[2]
    given = arguments.get(0, "modules", "data")
    if name in ("Parameter", "Buffer"):
        if given is not None:
            walker.use(given, Usage.CONSUMED)
        tensor = walker.new(Data(ValueKind.TENSOR, "new"))
        tensor.mark(Mark.BUFFER if name == "Buffer" else Mark.PARAMETER)
        if (flag := arguments.get(1, "requires_grad")) is not None:
            set_requires_grad(walker, tensor, flag)
        return tensor
    if name in torch_api.MODULE_CONTAINERS:
        kind = torch_api.MODULE_CONTAINERS[name]
        holder = containers.copy(walker, given, kind) if type(given) is Container else walker.new(Container(kind))
        if not holder.contents:
            holder.length = None
            if given is not None and name.startswith("Module"):
                containers.put(walker, holder, containers.key_of(None), walker.new(Layer("")))
        holder.mark(Mark.MODULE)
        return holder
    result = walker.new(Layer(name))
    result.made_with = arguments
    if name == "Sequential":
        for value in arguments.values:
            result.children.extend(_modules_in(value))
        if arguments.spread or type(given) is Container or not arguments.values:
            result.children.extend(walker.new(Layer("")) for _ in range(2))
        for child in result.children:
            child.identity.parent = child.identity.parent or result
    return result


def _modules_in(value: Value, depth: int = 0) -> list[Value]:
    if type(value) is Container and depth < 3:
        return [module for item in value.contents for module in _modules_in(item, depth + 1)]
    return value.options if type(value) is Choice else [] if type(value) is Constant else [value]


def forward(walker: Walker, module: Value, arguments: Arguments, node: cst.CSTNode, picked_in: Loops = ()) -> Value:
    """Call a module, or something unknown."""
    if type(module) is Instance and module.pending and _may_freeze_itself(module):
        attributes.prepare(walker, module)
    outer = walker.forward
    fact = Forward(
        module.identity,
        arguments.values,
        outer,
        max(picked_in, outer.picked_in if outer else (), key=len),
        in_eval=any(Mark.EVAL in owner.marks for owner in module.ancestry()),
        is_frozen=module.is_frozen or _is_frozen_with(module, outer) or _has_frozen_children(module),
        autocast=walker.autocast,
        is_checkpointed=walker.checkpointed,
    )
    walker.record(fact, node)
    if type(module) is Layer:
        walker.forward = fact
        result = _run_layer(walker, module, arguments, fact)
    elif type(module) is Instance:
        walker.forward = fact
        result = _run_instance(walker, module, arguments, fact)
    else:
        result = unseen.module(walker, module, arguments, fact)
    if outer is None or outer.module is not module.parent:
        _run_hooks(walker, fact, result)
    walker.forward, fact.result, fact.end = outer, result, walker.tick()
    return result


def _is_frozen_with(module: Value, outer: Forward | None) -> bool:
    """A part that was taken from another model has that for its parent, and is frozen with its new owner too."""
    if outer is None or not outer.is_frozen or any(each.has(Mark.THAWED) for each in module.ancestry()):
        return False
    return all(value.identity not in module.ancestry() for value in outer.inputs)


def _may_freeze_itself(module: Instance) -> bool:
    init = module.lineage.method("__init__")
    if init is None or not init.index.mentions("requires_grad", "apply"):
        return False
    return "self.parameters" in init.index.callees or (
        "self.apply" in init.index.callees and init.file.index.mentions("requires_grad")
    )


def _has_frozen_children(module: Value) -> bool:
    """Whether all the layers that went into a `Sequential` are frozen. Its unnamed ones stand for more of those."""
    children = module.children if type(module) is Layer and not module.has(Mark.THAWED) else []
    given = [each for each in children if getattr(each, "name", None) != "" or each.parent is not module]
    working = [each for each in given if not torch_api.is_stateless_layer(getattr(each, "name", ""))]
    return bool(working) and all(each.is_frozen for each in working)


def _output(walker: Walker, inputs: list[Value], fact: Forward, kind: ValueKind, link: Link = Link.OPERATION) -> Data:
    result = walker.derive(inputs, Link.CUT if walker.grad is Grad.OFF else link, kind, "forward")
    if not fact.is_frozen:
        walker.start_graph(result, Source.FORWARD, fact.node, fact)
    return result


def _run_layer(walker: Walker, module: Layer, arguments: Arguments, fact: Forward) -> Value:
    name, inputs = module.name, arguments.values
    if name == "Sequential" and not all(map(_is_simple, module.children)):
        return _run_children(walker, module, arguments, fact)
    stateless = [torch_api.is_stateless_layer(getattr(each, "name", "")) for each in module.children or [module]]
    if all(stateless):
        return tensors.operate(walker, "functional", inputs, fact.node, is_torch=True)
    if name in torch_api.FAST_PATH_LAYERS:
        extra = [*arguments.positional[2 if name == "Transformer" else 1 :], *arguments.spread]
        extra += [value for keyword, value in arguments.keywords.items() if names.is_mask(keyword)]
        fact.masked = any(not (type(value) is Constant and value.value is None) for value in extra)
    if name in torch_api.PAIR_LAYERS:
        output = _output(walker, inputs, fact, ValueKind.TENSOR)
        first, second = (walker.derive([output], Link.OPERATION, ValueKind.TENSOR, "sequence") for _ in range(2))
        state = containers.make(walker, "tuple", [second, walker.alias(second)]) if name == "LSTM" else second
        return containers.make(walker, "tuple", [first, state])
    is_one_tensor = bool(name) and ("." not in name or frameworks.returns_one_tensor(name))
    result = _output(walker, inputs, fact, ValueKind.TENSOR if is_one_tensor else ValueKind.UNKNOWN)
    if frameworks.is_structured_factory(name):
        result.operation = "model output"
    return result


def _is_simple(module: Value) -> bool:
    return type(module) is Layer and module.name not in torch_api.PAIR_LAYERS and all(map(_is_simple, module.children))


def _depth(fact: Forward | None) -> int:
    return 0 if fact is None else _depth(fact.outer) + (type(fact.module) is Instance)


def _run_children(walker: Walker, module: Layer, arguments: Arguments, fact: Forward) -> Value:
    value = arguments.get(0) or walker.derive(arguments.values, Link.MAYBE)
    for child in module.children:
        if isinstance(child, Data):
            child.mark(Mark.MODULE)
        is_cycle = any(child is each.module for each in _enclosing(fact))
        value = value if is_cycle else walker.call(child, Arguments([value]), fact.node)
    return value


def _enclosing(fact: Forward | None) -> list[Forward]:
    return [] if fact is None else [fact, *_enclosing(fact.outer)]


def _run_instance(walker: Walker, module: Instance, arguments: Arguments, fact: Forward) -> Value:
    procedure = module.lineage.method("forward") or module.lineage.method("__call__")
    if procedure is not None:
        # Inside a model's own code, what its parts do matters only where they take gradients or turn them off.
        is_inside = walker.trace.root.procedure.name == "forward" or _depth(fact) > _MAX_MODULE_DEPTH
        is_repeat = fact.outer is not None and walker.entered.get(procedure, 0) >= 2
        is_special = procedure.index.mentions("grad", "backward", "inference_mode")
        if summary := _summary(walker, module, procedure, arguments):
            fact.summary = summary
            return _output(walker, arguments.values, fact, ValueKind.TENSOR)
        is_needed = is_special or not (is_inside or is_repeat or _is_large_layer(walker, module, procedure, fact))
        if is_needed and frames.may_enter(walker, procedure):
            return frames.enter(walker, walker.new(Function(procedure, module.closure, module)), arguments, fact.node)
        if _may_take_gradients(procedure):
            walker.record(NeedsGradMode(), fact.node)
        elif not procedure.decorator_names.isdisjoint({"no_grad", "inference_mode"}):
            return walker.derive(arguments.values, Link.MAYBE)
    if procedure is not None and not _may_have_weights(module, procedure):
        result = walker.derive(
            arguments.values, Link.CUT if walker.grad is Grad.OFF else Link.GUESS, operation="forward"
        )
    else:
        result = _output(walker, arguments.values, fact, ValueKind.UNKNOWN, Link.GUESS)
    if result.origin is not None:
        result.origin.is_guess = True
    if procedure is not None and procedure.index.mentions("mask"):
        fact.masked = any(
            method.index.calls(*torch_api.FAST_PATH_LAYERS) for method in module.lineage.classes[0].all_methods
        )
    # It may leave something on itself, such as an auxiliary loss.
    for name, is_read in traits.kept_on_self(procedure.index).items() if procedure else ():
        before, left = attributes.current(walker, module, name), walker.derive([result], Link.MAYBE)
        if type(before) is Data and is_read:
            walker.link(before, result, Link.MAYBE)  # It is also read: the state of a spiking layer, say.
        if isinstance(before, Data):
            attributes.assign(walker, module, name, containers.join(walker, [before, left]), fact.node)
        else:
            containers.absorb(walker, before, left)
    return result


def _is_large_layer(walker: Walker, module: Instance, forward: Procedure, fact: Forward) -> bool:
    """One from a library of layers, whose many options would be walked again for each model that has it."""
    is_imported = forward.file not in (walker.trace.root.procedure.file, walker.frame.procedure.file)
    return (
        fact.outer is not None and is_imported and not walker.hooks and walker.summaries.is_large_layer(module.lineage)
    )


def _summary(walker: Walker, module: Instance, forward: Procedure, arguments: Arguments) -> Summary | None:
    """A forward of the file that is being walked is left to the walk, since rules ask how it is called there."""
    is_elsewhere = forward.file is not walker.trace.root.procedure.file
    takes_data = all(isinstance(value, Data) and not value.has(Mark.MODULE) for value in arguments.values)
    return walker.summaries.of(module) if is_elsewhere and takes_data and not walker.hooks else None


def _may_have_weights(module: Instance, forward: Procedure) -> bool:
    """A module that only indexes a buffer, such as a positional encoding, starts no graph."""
    lineage = module.lineage
    if any(not base.endswith(".Module") for base in lineage.unseen_bases) or traits.uses_own_parts(forward.index):
        return True
    return any(traits.makes_weights(method.index) for cls in lineage.classes for method in cls.all_methods)


def _run_hooks(walker: Walker, fact: Forward, result: Value) -> None:
    """Call the hooks that may be on a part of this module, with an activation that has the same graph."""
    if not walker.hooks or walker.frame.is_setup or (fact.outer is not None and type(fact.module) is not Layer):
        return
    hooks, walker.hooks = walker.hooks, []
    for target, hook in hooks:
        is_part = fact.module in target.ancestry() and (target.identity is fact.module or fact.outer is None)
        is_stray = fact.outer is None and type(target) is Data and target.ancestry()[-1] is not fact.module
        if is_part or (is_stray and _may_be_model(fact)):
            origins = walker.trace.values_during(range(fact.serial, walker.tick()))
            made = [value for value in origins if type(value) is Data and value.origin is not None]
            link = Link.CUT if walker.grad is Grad.OFF else Link.OPERATION if is_part else Link.MAYBE
            if link is Link.MAYBE and target.is_given and fact.module.is_given:  # A layer, passed beside its model.
                link = Link.GUESS
            output = walker.derive([*made, *fact.inputs], link, ValueKind.UNKNOWN, "activation")
            if type(target) is Layer and target.name and target.name not in torch_api.PAIR_LAYERS:
                output.kind = ValueKind.TENSOR
            inputs = containers.many(walker, walker.alias(output), "tuple")
            changed = walker.call(hook, Arguments([target, inputs, output]), fact.node)
            containers.absorb(walker, result, changed)
    walker.hooks = hooks


def _may_be_model(fact: Forward) -> bool:
    return type(fact.module) is not Data or fact.module.has(Mark.MODULE) or names.is_model(fact.name)


def set_requires_grad(walker: Walker, target: Value, flag: Value, is_attribute: bool = False) -> None:
    """A flag that is not plainly true counts as false, and so does one set on a module, where it was only meant to."""
    is_on = type(flag) is Constant and bool(flag.value)
    if type(target) is Choice:
        for option in target.options:
            set_requires_grad(walker, option, flag, is_attribute)
        return
    value = target.identity
    if getattr(value, "operation", "") in ("entry", "join"):  # The parameters of several modules, chained.
        for each in graphs.upstream([value], lambda _, link: link is Link.SAME):
            if each.has(Mark.EVERY) and getattr(each.identity, "operation", "") == "new":
                set_requires_grad(walker, each, flag, is_attribute)
    while value.has(Mark.EVERY) and value.parent is not None:
        value = value.parent.identity
    is_module = not isinstance(value, Data) or value.has(Mark.MODULE)
    held = value.contents if type(value) is Container else _with_collection(value) if is_module else ()
    for each in (value, *held):
        each.unmark(Mark.FROZEN if is_on else Mark.THAWED)
        each.mark(Mark.THAWED if is_on else Mark.FROZEN)
    if not is_module and (is_on or type(flag) is not Constant):
        value.mark(Mark.PARAMETER if is_on else Mark.DIFFERENTIATED)
        if is_on and walker.loops:
            value.mark(Mark.DIFFERENTIATED)


def method(walker: Walker, module: Value, name: str, arguments: Arguments, node: cst.Call) -> Value | None:
    """A method that torch gives every module, on a module or on something unknown."""
    is_known = not isinstance(module, Data)
    if name in ("eval", "train") and len(arguments.values) <= (name == "train"):
        return _change_mode(walker, module, name, arguments, node)
    if name in torch_api.MODULE_METHODS and name != "eval":
        module.mark(Mark.MODULE)
        return _parts(walker, module, name, arguments)
    if name in ("zero_grad", "step") and (name == "zero_grad" or _is_optimizer(module, node)):
        walker.record(OptimizerCall(name), node)
        results = [frames.call_back(walker, value, node) for value in arguments.values if type(value) is Function]
        return containers.join(walker, results) if results else walker.derive(arguments.values, Link.MAYBE)
    adds_hooks = name == "apply" and any(
        type(each) is Function and traits.adds_hook(each.procedure.index) for each in arguments.values
    )
    if name in torch_api.BACKWARD_HOOKS or adds_hooks:
        walker.record(NeedsGradMode(), node)
        return walker.plain()
    if (
        name == "apply"
        and type(visit := arguments.get(0)) is Function
        and visit.procedure.index.mentions("requires_grad")
    ):
        walker.call(visit, Arguments([module]), node)
        return module
    if name in torch_api.MODULE_CHORES:
        return (
            containers.many(walker, walker.new(Data(ValueKind.TENSOR)), "dict")
            if name == "state_dict"
            else walker.plain()
        )
    if not is_known:
        return None
    if name == "requires_grad_":
        set_requires_grad(walker, module, arguments.get(0, "requires_grad") or walker.constant(True))
        return module
    if name in ("register_buffer", "register_parameter", "add_module") and len(arguments.values) >= 2:
        return _register(walker, module, name, arguments, node)
    if name in ("append", "extend", "insert") and type(module) is Layer:
        module.children.extend(each for value in arguments.values for each in _modules_in(value))
        return module
    return module if name in torch_api.MODULE_MOVES else None


def _is_optimizer(value: Value, node: cst.Call) -> bool:
    spelt = node.func.value if type(node.func) is cst.Attribute else node.func
    return value.has(Mark.OPTIMIZER) or "opt" in syntax.last_name(spelt).lower()


def _change_mode(walker: Walker, module: Value, name: str, arguments: Arguments, node: cst.Call) -> Value | None:
    flag = arguments.get(0, "mode")
    if name == "train" and flag is not None and getattr(flag, "kind", None) not in (ValueKind.PLAIN, ValueKind.UNKNOWN):
        return None
    if name == "train" and isinstance(module, Data) and not module.has(Mark.MODULE):
        spelt = syntax.last_name(node.func.value) if type(node.func) is cst.Attribute else ""
        if walker.discarded is not node or names.is_training(spelt) or spelt.lower().endswith(("trainer", "agent")):
            return None
    training = False if name == "eval" else True if flag is None else None
    if type(flag) is Constant:
        training = bool(flag.value)
    for each in _with_collection(module):
        each.mark(Mark.MODULE)
        (each.mark if training is False else each.unmark)(Mark.EVAL)
    walker.record(ModeChange(module.identity, training, node.args[0].value if flag and node.args else None), node)
    return module


def _with_collection(module: Value) -> list[Value]:
    """An unknown module that a loop took from a list or a dict stands for all that are in there."""
    found = [module]
    for each in found:
        if type(each) is Data and each.operation in ("entry", "cell", "element"):
            sources = (source for source, link in each.inputs if link is not Link.CUT and type(source) is Data)
            found += [source for source in sources if source not in found and source.kind is ValueKind.UNKNOWN]
    return found


def _may_take_gradients(forward: Procedure) -> bool:
    """`autograd.Variable` only wraps a tensor."""
    index = forward.index
    only_wraps = index.calls("Variable") and all(
        each.endswith(".Variable") for each in index.callees if "autograd" in each
    )
    return index.has("enable_grad") or (index.has("autograd") and not only_wraps) or traits.calls_backward(index)


def _parts(walker: Walker, module: Value, name: str, arguments: Arguments) -> Value:
    if name.startswith("register_"):
        if arguments.values and len(walker.hooks) < _MAX_HOOKS:
            walker.hooks.append((module, arguments.values[0]))
        else:
            walker.record(NeedsGradMode(), walker.frame.procedure.node)
        return walker.plain()
    if name.endswith("parameters"):
        part: Value = walker.new(Data(ValueKind.TENSOR, "new"))
        part.parent = module
        part.marks = frozenset({Mark.PARAMETER, Mark.EVERY})
    else:
        part = iteration.children(walker, module).contents[0]
    is_named = name.startswith("named_")
    return containers.many(walker, containers.make(walker, "tuple", [walker.plain(), part]) if is_named else part)


def _register(walker: Walker, module: Value, name: str, arguments: Arguments, node: cst.Call) -> Value:
    label, value = arguments.values[:2]
    if name == "register_buffer" and type(label) is Constant and assignments.refold(walker, module, label, value, node):
        return walker.constant(None)
    if name == "register_buffer" and type(value) is Data:
        value = walker.derive([value], Link.MAYBE if value.suspect else Link.CUT, ValueKind.TENSOR, "new")
        value.mark(Mark.BUFFER)
    if type(module) is Layer and name == "add_module":
        module.children.append(value)
    elif type(label) is Constant and isinstance(label.value, str):
        attributes.assign(walker, module, label.value, value, node)
    return walker.constant(None)


def optimizer(walker: Walker, arguments: Arguments) -> Value:
    pending = arguments.values[:1]
    for _ in range(200):
        if not pending:
            break
        value = pending.pop()
        if type(value) is Container:
            pending.extend(value.contents)
        elif value.has(Mark.EVERY) and (owner := value.identity.parent) is not None:
            owner.mark(Mark.OPTIMIZED)
    result = walker.unknown()
    result.mark(Mark.OPTIMIZER)
    return result


def clone(walker: Walker, value: Value) -> Value:
    """`copy.deepcopy`. The copy of a module is frozen or not on its own."""
    copy: Value
    if type(value) is Layer:
        copy = walker.new(Layer(value.name, [clone(walker, child) for child in value.children]))
        copy.made_with = value.made_with
        for child in copy.children:
            child.parent = copy
    elif type(value) is Instance and value.lineage.is_module:
        copy = walker.new(Instance(value.lineage, value.closure))
    elif type(value) is Container:
        return containers.copy(walker, value)
    else:
        copy = walker.derive([value], Link.MAYBE)
    copy.marks = value.identity.marks & {Mark.MODULE, Mark.EVAL, Mark.FROZEN}
    return copy
