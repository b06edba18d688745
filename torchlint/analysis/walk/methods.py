"""Method calls, by the kind of their receiver."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax, traits
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.facts import Store, Storing, Usage
from torchlint.analysis.values import (
    ANY_KEY,
    Arguments,
    Choice,
    Class,
    Container,
    Data,
    Function,
    Grad,
    Instance,
    Layer,
    Link,
    Mark,
    Switch,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import (
    assignments,
    attributes,
    backward,
    containers,
    control,
    modules,
    tensors,
    unseen,
)
from torchlint.project.index import FunctionIndex
from torchlint.tables import frameworks, names, torch_api

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

_ADDING = frozenset({"append", "appendleft", "extend", "extendleft", "insert"})
_TEXT_METHODS = frozenset({"format", "join"})
_MAX_RECEIVERS = 4
_INERT_DECORATORS = frozenset({"abstractmethod", "override", "overrides"})
_MAJORITY = 10


def call(walker: Walker, receiver: Value, name: str, arguments: Arguments, node: cst.Call) -> Value:
    result: Value | None = None
    if type(receiver) is Container:
        result = _of_container(walker, receiver, name, arguments, node)
    elif isinstance(receiver, Data):
        return _of_data(walker, receiver, name, arguments, node)
    elif type(receiver) is Instance:
        result = _of_instance(walker, receiver, name, arguments, node)
    elif type(receiver) is Layer:
        result = _of_module(walker, receiver, name, arguments, node)
    elif type(receiver) is Choice:
        return _of_choice(walker, receiver, name, arguments, node)
    elif type(receiver) is Class:
        result = _of_class(walker, receiver, name, arguments, node)
    elif type(receiver) is Switch and name in ("__enter__", "__exit__"):
        walker.grad = Grad.UNSURE
        return walker.plain()
    if result is not None:
        return result
    callee = walker.frame.values[node.func] = attributes.get(walker, receiver, name, node.func)
    return walker.call(callee, arguments, node)


def _of_choice(walker: Walker, choice: Choice, name: str, arguments: Arguments, node: cst.Call) -> Value:
    if all(isinstance(option, (Instance, Layer)) and _is_field(walker, option, name) for option in choice.options):
        return walker.call(attributes.get(walker, choice, name, node.func), arguments, node)
    is_cheap = name in torch_api.MODULE_METHODS or name in torch_api.MODULE_MOVES or name in ("train", "requires_grad_")
    options = choice.options if is_cheap else choice.options[:_MAX_RECEIVERS]
    results, branches = [], control.Branches(walker)
    for option in options:
        mark = walker.bindings.mark()
        results.append(call(walker, option, name, arguments, node))
        branches.add(walker.bindings.undo(mark))
    branches.merge()
    if len(options) < len(choice.options):
        results.append(unseen.call(walker, name, None, arguments, node, owner=choice))
    return attributes.picked(walker, choice, results)


def _is_field(walker: Walker, owner: Value, name: str) -> bool:
    if type(owner) is not Instance or owner.lineage.method(name):
        return False
    attributes.prepare(walker, owner, name)
    is_constant = any(name in cls.constants for cls in owner.lineage.classes)
    return name in owner.fields or (owner, name) in walker.bindings.current or is_constant


def _of_instance(walker: Walker, receiver: Instance, name: str, arguments: Arguments, node: cst.Call) -> Value | None:
    lineage = receiver.lineage
    procedure = lineage.method(name)
    if lineage.is_module and name in ("forward", "__call__"):
        return modules.forward(walker, receiver, arguments, node)
    is_torchs = lineage.is_module and (procedure is None or (name in ("train", "eval") and not _takes_work(procedure)))
    if is_torchs and (result := modules.method(walker, receiver, name, arguments, node)) is not None:
        return result
    if procedure is not None or _is_field(walker, receiver, name):
        return None
    if (result := _of_framework(walker, receiver, name, arguments, node)) is not None:
        return result
    if name in _ADDING and arguments.values:
        return _add(walker, receiver, name, arguments, node)
    is_own_layer = receiver is walker.frame.receiver and lineage.has_only_torch_bases
    if lineage.is_module and not is_own_layer and not names.is_model(name) and not _is_assigned(receiver, name):
        return unseen.call(walker, name, receiver, arguments, node)
    return None


def _is_assigned(owner: Instance, name: str) -> bool:
    return any(name in traits.assigned_on_self(cls.file.index) for cls in owner.lineage.classes)


def _takes_work(method: Procedure) -> bool:
    """Whether a module's own `train` or `eval` is a loop, and not the usual change of mode."""
    return not method.index.calls("super")


def _of_module(walker: Walker, module: Layer, name: str, arguments: Arguments, node: cst.Call) -> Value:
    if frameworks.is_forward_method(module.name, name):
        return modules.forward(walker, module, arguments, node)
    if name in frameworks.GRAD_OFF_METHODS:
        return tensors.consume(walker, arguments.values, kind=ValueKind.UNKNOWN)
    result = modules.method(walker, module, name, arguments, node) or _of_framework(
        walker, module, name, arguments, node
    )
    if result is None and "." in module.name and arguments.values and names.is_library_part(name):
        return walker.call(attributes.get(walker, module, name, node.func), arguments, node)
    return result or unseen.call(walker, name, module, arguments, node)


def _of_class(walker: Walker, cls: Class, name: str, arguments: Arguments, node: cst.Call) -> Value | None:
    lineage = walker.resolver.lineage(cls.definition)
    if lineage.method(name) is not None:
        return None
    if name == "apply" and lineage.is_autograd_function:
        result = tensors.operate(walker, "functional", arguments.values, node)
        result.kind = ValueKind.UNKNOWN
        return result
    if lineage.is_module and name in ("from_pretrained", "load_from_checkpoint"):
        return walker.new(Instance(lineage, cls.closure))
    return unseen.call(walker, name, None, arguments, node)


def call_super(walker: Walker, name: str, arguments: Arguments, node: cst.Call) -> Value:
    frame = next((each for each in (walker.frame, walker.frame.closure) if each and each.procedure.owner), None)
    receiver = frame and frame.receiver
    if frame is None or type(receiver) is not Instance:
        return unseen.call(walker, name, None, arguments, node)
    if name == "__init__" and walker.frame.is_setup and receiver.made_with is None:
        return walker.constant(None)  # A base's attributes are prepared when they are read.
    if procedure := receiver.lineage.method(name, after=frame.procedure.owner):
        return walker.call(walker.new(Function(procedure, receiver.closure, receiver)), arguments, node)
    if name == "__init__":
        for value in arguments.values:
            if type(value) is Data and value.computed:
                containers.absorb(walker, receiver, value)
        return walker.constant(None)
    if name == "forward":
        base = walker.new(Layer(""))
        base.parent = receiver
        return modules.forward(walker, base, arguments, node)
    if name == "__getitem__":
        return containers.element(walker, receiver)
    return modules.method(walker, receiver, name, arguments, node) or unseen.call(
        walker, name, receiver, arguments, node
    )


def _of_framework(walker: Walker, receiver: Value, name: str, arguments: Arguments, node: cst.Call) -> Value | None:
    first = arguments.get(0, "loss")
    if name in frameworks.BACKWARD_METHODS and first is not None and walker.frame.procedure.file.uses_torch:
        others = Arguments([], {key: value for key, value in arguments.keywords.items() if key != "loss"})
        backward.run(walker, [first], others, node)
        if type(receiver) is Data and receiver.computed:  # `outputs.backward(gradient)` looks the same.
            walker.use(receiver, Usage.ESCAPED)
        return walker.plain()
    if name in frameworks.REPORTING_METHODS and type(receiver) is Instance:
        return tensors.consume(walker, arguments.values, Usage.SHOWN)
    if name == "scale" and first is not None and "scaler" in (_receiver_name(node) + _maker(receiver)).lower():
        return tensors.operate(walker, "scale", [first], node)
    if name in frameworks.PREPARING_METHODS and arguments.positional and _is_accelerator(receiver, node):
        for value in arguments.positional:
            value.mark(Mark.DISTRIBUTED)
        given = arguments.positional
        return given[0] if len(given) == 1 else containers.make(walker, "tuple", given)
    if name in frameworks.GATHERING_METHODS and _is_accelerator(receiver, node):
        return walker.derive(arguments.values, Link.MAYBE)
    if name == "step" and type(receiver) is Data and names.is_scheduler(_receiver_name(node)):
        # `ReduceLROnPlateau` reads a number, and a diffusion scheduler computes the next sample.
        if walker.discarded is node:
            return tensors.consume(walker, arguments.values)
        return walker.derive(arguments.values, Link.MAYBE, operation="helper")
    if name == "unwrap_model" and first is not None:
        return first
    return None


def _receiver_name(node: cst.Call) -> str:
    return syntax.last_name(node.func.value) if type(node.func) is cst.Attribute else ""


def _maker(value: Value) -> str:
    return value.identity.maker if isinstance(value.identity, Data) else ""


def _is_accelerator(receiver: Value, node: cst.Call) -> bool:
    return any(
        _maker(receiver).endswith(each) or _receiver_name(node) == each.lower() for each in frameworks.ACCELERATORS
    )


def _of_data(walker: Walker, receiver: Data, name: str, arguments: Arguments, node: cst.Call) -> Value:
    if name in _ADDING and arguments.values and receiver.kind is not ValueKind.TENSOR:
        return _add(walker, receiver, name, arguments, node)
    if tensors.is_plain(receiver) or name in _TEXT_METHODS:
        shows = walker.discarded is node or name in _TEXT_METHODS
        return tensors.consume(walker, [receiver, *arguments.values], Usage.SHOWN if shows else Usage.CONSUMED)
    if receiver.has(Mark.METRIC) and frameworks.is_collecting_metric(_maker(receiver)):
        _of_collecting_metric(walker, receiver, name, node)
    if receiver.has(Mark.METRIC):
        if name in frameworks.FORWARD_METHODS:
            return tensors.measure(walker, arguments.values)
        return receiver if name in ("to", "cuda", "clone") else tensors.consume(walker, arguments.values)
    identity = receiver.identity
    if (identity, name) in walker.bindings.current:
        return walker.call(attributes.get(walker, receiver, name, node.func), arguments, node)
    is_tensor = receiver.kind is ValueKind.TENSOR or receiver.operation in tensors.OPERATIONS
    result = None if is_tensor else _of_framework(walker, receiver, name, arguments, node)
    result = result or tensors.method(walker, receiver, name, arguments, node)
    result = result or modules.method(walker, receiver, name, arguments, node)
    if result is not None:
        return result
    if name in frameworks.FORWARD_METHODS:
        return modules.forward(walker, receiver, arguments, node)
    if name in frameworks.GRAD_OFF_METHODS and receiver.has(Mark.MODULE):
        return walker.derive(arguments.values, Link.MAYBE)
    if receiver.has(Mark.MODULE) and walker.discarded is not node and _is_a_pass(walker, receiver, name):
        result = modules.forward(walker, receiver, arguments, node)
        if type(result) is Data and result.origin is not None:
            result.origin.is_guess = True
        return result
    if name in ("items", "values", "keys") and not arguments.values:
        return _view(walker, receiver, name)
    if name in ("get", "pop") and arguments.positional and containers.key_of(arguments.positional[0]) is not ANY_KEY:
        entry = attributes.part(walker, receiver, containers.key_of(arguments.positional[0]))
        receiver.witness = receiver.witness if name == "get" else None
        return containers.join(walker, [entry, *arguments.positional[1:]])
    if name == "clear":
        assignments.empty(walker, receiver, node)
        return walker.plain()
    is_self = _receiver_name(node) == "self" and receiver.has(Mark.ARGUMENT)
    if is_self or (names.is_held_model(name) and walker.discarded is not node):
        return walker.call(attributes.get(walker, receiver, name, node.func), arguments, node)
    return unseen.call(walker, name, receiver, arguments, node)


def _of_collecting_metric(walker: Walker, metric: Data, name: str, node: cst.Call) -> None:
    if name == "reset":
        assignments.empty(walker, metric, node)
    elif name == "update" and node.args and type(node.func) is cst.Attribute:
        source = node.args[0].value
        stored = containers.tap(walker, walker.frame.values[source])
        walker.record(Store(Storing.COLLECT, node.func.value, source, metric, stored, containers.since(metric)), node)


def _is_a_pass(walker: Walker, module: Data, name: str) -> bool:
    """For a module whose class is not known: whether the methods by this name run layers with grad on."""
    if walker.grad is not Grad.ON or walker.frame.is_setup:
        return False
    is_detached = _is_detached_here(walker.frame.procedure, name) and not names.may_differentiate(name)
    if not is_detached and not module.has(Mark.EVAL):
        return False
    methods = walker.resolver.methods_named(name)
    if not methods:
        is_expected = is_detached and not _is_from_a_library(module) and not names.is_sampling(name)
        return is_expected or (module.has(Mark.ARGUMENT) and bool(names.is_pass(name)))
    others = [each for each in methods if _grad_names(each) or each.decorator_names - _INERT_DECORATORS]
    if any(_grad_names(each) - {"no_grad"} for each in others):
        return False
    return sum(_runs_layer(each) and not _cuts_graph(each) for each in methods) > _MAJORITY * len(others)


def _is_detached_here(procedure: Procedure, name: str) -> bool:
    """`model.name(x).detach()`, also by way of a variable, shows that its author expects a graph."""
    function = procedure.outermost.index
    if not isinstance(function, FunctionIndex) or not function.calls("detach"):
        return False
    takes_data = any(call.args for call in function.calls_of(name))
    return takes_data and any(step.calls("detach") for _, step in traits.fed_by(function, [name]))


def _is_from_a_library(module: Data) -> bool:
    return any(
        "." in getattr(each, "maker", "") and not _maker(each).startswith("torch.") for each in module.ancestry()
    )


def _grad_names(method: Procedure) -> set[str]:
    return {name for name in method.index.names if "grad" in name or "backward" in name or name == "inference_mode"}


def _cuts_graph(method: Procedure) -> bool:
    return method.index.mentions("detach") or not method.index.attributes.isdisjoint(("data", "item", "numpy"))


def _runs_layer(method: Procedure) -> bool:
    owner = method.owner
    if owner is None or "forward" not in owner.methods or not method.index.nodes(ast.Return):
        return False
    return "self" in method.index.callees or any(
        name == "forward" or name in owner.setters for name in traits.own_calls(method.index)
    )


def _view(walker: Walker, mapping: Value, name: str) -> Container:
    """`keys()`, `values()` or `items()`."""
    key = walker.plain()
    if name == "keys":
        return containers.many(walker, key, length=getattr(mapping, "length", None))
    if type(mapping) is Container:
        value = containers.get(walker, mapping)
    else:
        value = walker.derive([mapping], Link.MAYBE, operation="entry")
        for known in list(getattr(mapping, "parts", {}).values()):
            walker.link(known, value, Link.GUESS)
    item = containers.make(walker, "tuple", [key, value]) if name == "items" else value
    view = containers.many(walker, item, length=getattr(mapping, "length", None))
    view.mark(Mark.ENTRIES)
    view.parent = mapping
    return view


def _add(walker: Walker, holder: Value, name: str, arguments: Arguments, node: cst.Call) -> Value:
    value = arguments.values[-1]
    if name.startswith("extend"):
        value = containers.element(walker, value)
    if type(holder) is Container and name in ("insert", "appendleft", "extendleft"):
        holder.shuffled = True
    target = node.func.value if type(node.func) is cst.Attribute else None
    for other in arguments.values[:-1]:
        walker.use(other, Usage.ESCAPED)
    assignments.collect(walker, holder, value, target, node.args[-1].value, node)
    return walker.constant(None)


def _of_container(walker: Walker, holder: Container, name: str, arguments: Arguments, node: cst.Call) -> Value | None:
    first = arguments.get(0)
    if (name in _ADDING or name in ("add", "put", "put_nowait")) and arguments.values:
        return _add(walker, holder, name, arguments, node)
    if name in ("items", "values", "keys"):
        return _view(walker, holder, name)
    if name in ("get", "pop", "popleft", "popitem", "setdefault"):
        key = containers.key_of(first) if holder.kind == "dict" else ANY_KEY
        if name == "setdefault" and len(arguments.positional) > 1:
            arguments.positional[1].loops = holder.loops
            containers.put(walker, holder, key, arguments.positional[1])
        elif name != "get":
            assignments.empty(walker, holder, node)
        entry = containers.get(walker, holder, key)
        holder.is_overwritten |= name == "pop" and holder.kind == "dict" and entry.suspect
        return containers.join(walker, [entry, *arguments.positional[1:]])
    if name == "update":
        holder.length = None
        if holder.is_counter:
            assignments.add_counts(walker, holder, node)
        elif len(node.args) == 1 and not node.args[0].keyword and type(entries := node.args[0].value) is cst.Dict:
            assignments.update(walker, holder, entries, node)
        else:
            _update(walker, holder, arguments)
        return walker.constant(None)
    if name in ("clear", "remove", "sort", "reverse"):
        assignments.empty(walker, holder, node)
        return walker.constant(None)
    if name == "copy":
        return containers.copy(walker, holder)
    if name == "_asdict":
        return containers.fields_of(walker, holder)
    if name in ("index", "count"):
        return walker.plain()
    if holder.has(Mark.MODULE) and (result := modules.method(walker, holder, name, arguments, node)):
        return result
    if name in holder.names or name in holder.cells:
        return None
    if name == "backward":
        backward.run(walker, [holder], arguments, node)
    return unseen.call(walker, name, holder, arguments, node)


def _update(walker: Walker, holder: Container, arguments: Arguments) -> None:
    for source in (*arguments.positional, *arguments.spread):
        if type(source) is Container and source.kind == "dict":
            for key in list(source.cells):
                containers.put(walker, holder, key, containers.get(walker, source, key))
            if source.unknown_contents is not None:
                containers.absorb(walker, holder, source.unknown_contents)
        else:
            containers.absorb(walker, holder, source)
    for key, value in arguments.keywords.items():
        containers.put(walker, holder, key, value)
