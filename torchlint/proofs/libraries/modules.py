"""`torch.nn.Module`: the layers and models of packages, and what the project's modules inherit."""

from __future__ import annotations

from torchlint.proofs.libraries import forward, tensors
from torchlint.proofs.python import attributes, calls, classes, containers, iteration, unknown
from torchlint.proofs.state.objects import (
    FALSE,
    NONE,
    NOTHING,
    ROUTINES,
    SCALAR,
    TRUE,
    UNKNOWN,
    Arguments,
    BuiltinMethod,
    Class,
    Collection,
    Instance,
    Key,
    Layer,
    Object,
    PackageData,
    Scalar,
    Selector,
    Tensor,
    Unknown,
    Value,
    Wrapper,
    is_unpickled,
    keys_of,
    may_be_true,
    only,
)
from torchlint.proofs.state.visit import Visit, remembered
from torchlint.tables import effects, torch_api

_LENGTH = "length", None
_PART = "part"
IS_OPENED = "opened", None
"""A layer's cell that is not empty if its parts may differ from those that it is made with by default."""
_REGISTERING = frozenset({"add_module", "register_buffer", "register_module", "register_parameter"})
_LISTING = frozenset({"buffers", "children", "modules", "parameters"})
_HOOKING = torch_api.FORWARD_HOOKS | torch_api.BACKWARD_HOOKS
METHODS = (
    effects.MODULE_CHORES
    | _REGISTERING
    | _LISTING
    | {f"named_{name}" for name in _LISTING}
    | _HOOKING
    | {"apply", "state_dict", "__init__", "__call__"}
)


def class_name(layer: Layer) -> str:
    """The name of a class of torch's own, and nothing for the models of other packages."""
    is_layer = layer.name.startswith(("torch.nn.", "einops.", "timm.layers.", "timm.models.layers."))
    return layer.name.rpartition(".")[2] if is_layer else ""


def extend_package(visit: Visit, name: str, added: Value) -> None:
    """If they are code, any model of that package may run them."""
    if name.startswith(effects.MODEL_PACKAGES):
        visit.store(_extensions(visit, name), None, only(added, Class, Instance, Unknown, *ROUTINES))


def _extensions(visit: Visit, name: str) -> PackageData:
    return visit.heap.make(PackageData, "extensions", name.partition(".")[0])


def make(visit: Visit, name: str, arguments: Arguments) -> Value:
    short = name.rpartition(".")[2]
    if name.startswith(effects.MODEL_PACKAGES) and (added := visit.load(_extensions(visit, name))):
        return unknown.run(visit, arguments.everything | added)
    if any(may_be_true(arguments.keywords.get(option, NOTHING)) for option in effects.OPAQUE_OPTIONS):
        return unknown.run(visit, arguments.everything)
    is_function = not short[0].isupper() and not short.startswith("from_")
    if is_function and (
        only(given := arguments.everything, Layer, Instance) or tensors.graph_of(visit, only(given, Tensor, Collection))
    ):
        return unknown.run(visit, given)  # It may be a helper, which makes no model.
    position = effects.IN_PLACE_POSITIONS.get(short)
    flag = arguments.keywords.get("inplace", NOTHING) if position is None else arguments.get(position, "inplace")
    is_in_place = may_be_true(flag)
    if name.startswith(effects.WITH_RISKY_FLAGS) and any(each >= TRUE for each in arguments.positional):
        return unknown.run(visit, arguments.everything)
    is_batch_first = (
        may_be_true(arguments.named("batch_first") | arguments.more_positional) or len(arguments.positional) > 5
    )
    is_loaded = any(map(is_unpickled, arguments.get(0)))
    has_fast_path = short in effects.FAST_PATH_LAYERS and (is_batch_first or (is_loaded and short.endswith("coder")))
    site = visit.site() if short in effects.LAYER_CONTAINERS else visit.area if effects.is_leaf(name) else visit.node
    layer = visit.heap.make(Layer, name, site, is_in_place, has_fast_path)
    _initialise(visit, layer, short, arguments)
    if (
        is_loaded
        or may_be_true(arguments.named("norm_first") | arguments.more_positional)
        or len(arguments.positional) > 7
    ):
        visit.write(layer, IS_OPENED, SCALAR)
    return layer.alone


def _initialise(visit: Visit, module: Object, short: str, arguments: Arguments) -> None:
    given = arguments.everything
    if short.startswith("Parameter"):  # It makes parameters of plain tensors.
        visit.store(module, None, tensors.parameters(visit))
        tensors.overwrite(visit, tensors.opened(visit, given), at_any_time=True)
    if (
        short == "Sequential"
        and not arguments.more_positional
        and not any(isinstance(each, Collection) for each in given)
    ):
        visit.write(module, _LENGTH, visit.tuple_of(*arguments.positional, part=_LENGTH).alone)
        visit.write(module, Key.ALL, given)
    elif short in effects.LAYER_CONTAINERS:
        for each in given:
            if short.endswith("Dict") or (isinstance(each, Collection) and each.kind == "dict"):
                containers.update(visit, held := visit.collection("dict"), each.alone)
                visit.store(module, None, visit.load(held))
            else:
                visit.store(module, None, each.alone if short == "Sequential" else iteration.items(visit, each.alone))
    elif short != "Module":
        # Most of torch's own layers take only sizes, settings and weights.
        runs_parts = short in effects.HOLDING_LAYERS or (
            isinstance(module, Layer) and not module.name.startswith("torch.nn.")
        )
        parts = frozenset(each for each in given if not isinstance(each, (Scalar, Collection, PackageData)))
        parts = parts.union(filter(is_configuration, given))
        if not runs_parts:
            parts = only(parts, Tensor)
        tensors.overwrite(visit, parts, at_any_time=True)  # They may be its weights.
        for key in (Key.ANY, Key.ALL):
            visit.write(module, key, parts if short in effects.HOLDING_LAYERS else parts - UNKNOWN)
        for cls in only(parts, Class):  # The model makes its blocks from them.
            visit.store(module, None, only_modules(visit, calls.call(visit, cls.alone, Arguments.any_of(SCALAR))))
        if tensors.may_give_indices(short, arguments):
            visit.store(module, "return_indices", SCALAR)


def sequence_of(visit: Visit, layers: Value) -> Value:
    made = visit.heap.make(Layer, "torch.nn.Sequential", (visit.area, "sequence"))
    visit.store(made, None, layers)
    return made.alone


def only_modules(visit: Visit, value: Value) -> Value:
    return frozenset(
        each
        for each in value
        if isinstance(each, Layer) or (isinstance(each, Instance) and classes.torch_bases(visit, each.cls))
    )


def _as_layer(visit: Visit, module: Object, name: str) -> Layer:
    """The object as a package's class sees it."""
    has_fast_path = name.rpartition(".")[2] in effects.FAST_PATH_LAYERS
    layer = visit.heap.make(
        Layer, name, ("view", module), name.rpartition(".")[2] in effects.IN_PLACE_POSITIONS, has_fast_path
    )
    layer.fields = module.fields
    return layer


def part_of(visit: Visit, layer: Object) -> Value:
    """Any module inside a package's, which shares its hooks and whatever was put into it."""
    whole = layer.site[1] if is_part(layer) else layer  # type: ignore[attr-defined]
    return _as_layer(visit, whole, _PART).alone


def _opened(visit: Visit, found: Value) -> Value:
    """The project's code gets these modules, and may do anything with the parts among them."""
    for each in filter(is_part, found):
        visit.write(each, IS_OPENED, SCALAR)
    return found


def is_part(module: Object) -> bool:
    return isinstance(module, Layer) and module.name == _PART


def is_container(layer: Layer) -> bool:
    return class_name(layer) in effects.LAYER_CONTAINERS or class_name(layer) == "Module"


def is_sequence(held: Object) -> bool:
    return isinstance(held, Layer) and is_container(held)


def is_configuration(held: Object) -> bool:
    return isinstance(held, PackageData) and "Config" in held.maker


def entries(visit: Visit, module: Object) -> Value:
    """What iterating over a container of modules may give. That of a `ModuleDict` is a key."""
    held = visit.load(module)
    if isinstance(module, Layer) and not is_container(module):
        return _opened(visit, part_of(visit, module)) | held
    if isinstance(module, Layer) and class_name(module).endswith("Dict"):
        return held | SCALAR
    return frozenset(each for each in held if not isinstance(each, Scalar)) | (
        SCALAR if isinstance(module, Instance) else NOTHING
    )


def item(visit: Visit, module: Object, index: Selector) -> Value:
    if index.is_slice:
        return sequence_of(visit, entries(visit, module))
    order = order_of(visit, module)
    if order and index.position is not None and -len(order) <= index.position < len(order):
        return order[index.position]
    return entries(visit, module) - SCALAR


def reorder(visit: Visit, holders: Value) -> None:
    """A `Sequential` among them may have lost a layer."""
    for each in only_modules(visit, holders):
        visit.write(each, _LENGTH, NONE)


def _registry(visit: Visit, module: Object) -> Value:
    """`_modules`, through which the layers of a `Sequential` can be read by name, and removed."""
    for listed in visit.read(module, _LENGTH) - NONE:
        visit.store(module, None, visit.load(listed))
    reorder(visit, module.alone)
    return visit.namespace(module)


@remembered
def order_of(visit: Visit, module: Object) -> list[Value] | None:
    """The layers of a `Sequential` that still has just those that it was made with."""
    listed = visit.read(module, _LENGTH)
    made = next(iter(listed)) if len(listed) == 1 else None
    if not isinstance(made, Collection) or made.length is None or visit.read(module, Key.ANY):
        return None
    added = NOTHING.union(*visit.named(module).values()) - module.alone
    is_whole = only_modules(visit, visit.load(module)) <= visit.load(made) and not only_modules(visit, added)
    return [visit.load(made, position) for position in range(made.length)] if is_whole else None


def attribute(visit: Visit, layer: Layer, name: str, is_called: bool) -> Value:
    assigned = visit.read(layer, name)
    if name in METHODS or name == "forward" or (is_called and name in containers.METHODS and is_container(layer)):
        return visit.heap.make(BuiltinMethod, name, layer).alone | assigned
    if name in effects.OTHER_MODULE_MEMBERS:
        return unknown.run(visit, layer.alone)
    if name in ("__dict__", "_modules", "_buffers"):
        return _registry(visit, layer) if is_container(layer) else unknown.run(visit, layer.alone)
    if name == "__class__":
        return visit.heap.make(Wrapper, "type", None).alone
    if name.startswith("_"):
        return (
            visit.heap.make(PackageData, "class", None, False).alone
            if name == "_get_name"
            else unknown.run(visit, layer.alone)
        )
    if name in ("weight", "bias"):
        assigned |= only(visit.read(layer, Key.ANY), Tensor)
        return tensors.parameters(visit) | assigned | (NONE if name == "bias" else NOTHING)
    if name == "training":
        return SCALAR
    if is_container(layer):
        return visit.load(layer, None if name.isdigit() else name)
    return visit.load(layer, name) | _opened(visit, part_of(visit, layer)) | tensors.parameters(visit) | SCALAR


def inherited(visit: Visit, instance: Object, bases: list[str], name: str, is_called: bool) -> Value:
    """What an instance of the project's class gets from torch's."""
    if name in METHODS:
        return visit.heap.make(BuiltinMethod, name, instance).alone
    if name in ("_modules", "_buffers"):
        return _registry(visit, instance)
    if name in effects.OTHER_MODULE_MEMBERS:
        return unknown.run(visit, instance.alone)
    if name in ("training", "_get_name"):
        return SCALAR if name == "training" else visit.heap.make(PackageData, "class", None, False).alone
    is_own = name.startswith("_") or (name not in ("weight", "bias") and bool(visit.read(instance, name)))
    layers = [_as_layer(visit, instance, base) for base in bases if not base.endswith(".Module") and not is_own]
    return NOTHING.union(*(attribute(visit, layer, name, is_called) for layer in layers))


def any_attribute(visit: Visit, module: Object) -> Value:
    """Under a computed name, which is taken not to be that of one of torch's own methods."""
    found = visit.load(module)
    if isinstance(module, Layer):
        return (
            found
            if is_container(module)
            else found | _opened(visit, part_of(visit, module)) | tensors.parameters(visit) | SCALAR
        )
    assert isinstance(module, Instance)
    listed = [name for name in classes.member_names(visit, module.cls) if not name.startswith("__")]
    layers = [_as_layer(visit, module, base) for base in classes.torch_bases(visit, module.cls)]
    return found.union(
        *(attributes.find(visit, module.alone, name) for name in listed),
        *(any_attribute(visit, each) for each in layers),
    )


def _children(visit: Visit, held: Value) -> Value:
    has_unpickled = any(map(is_unpickled, held))
    return only_modules(visit, held) | (UNKNOWN if has_unpickled else held & UNKNOWN)


@remembered
def descendants(visit: Visit, module: Object) -> Value:
    """The module and all inside it."""
    found = [module]
    for each in found:
        inner = visit.load(each)
        if isinstance(each, Layer) and not is_container(each) and not effects.is_leaf(each.name):
            inner |= part_of(visit, each)
        found += _children(visit, inner).difference(found) if each.alone != UNKNOWN else ()
    return frozenset(found)


def _held_inside(visit: Visit, module: Object) -> Value:
    return NOTHING.union(*(visit.load(each) for each in descendants(visit, module) - UNKNOWN))


def call_method(visit: Visit, module: Object, name: str, arguments: Arguments) -> Value:
    given, listed = arguments.everything, name.removeprefix("named_")
    if (
        visit.is_edited
        and (name in effects.MODULE_CHORES or name == "state_dict")
        and _held_inside(visit, module) >= UNKNOWN
    ):
        visit.obligation.on_unknown(visit)
    if name == "__call__":
        return forward.call(visit, module.alone, arguments)
    if name == "forward" and isinstance(module, Layer):
        return forward.run_layer(visit, module, arguments)
    if name == "__init__":
        for base in classes.torch_bases(visit, module.cls) if isinstance(module, Instance) else ():
            _initialise(visit, module, base.rpartition(".")[2], arguments)
            if not base.endswith(".Module"):
                resetting = _overriding(visit, module.alone, "reset_parameters")
                calls.call_method(visit, resetting, "reset_parameters", Arguments())
    elif name in _REGISTERING:
        is_ordered = name.endswith("module")  # In a `Sequential` it also runs.
        for key in keys_of(arguments.get(0, "name")):
            visit.store(module, key, arguments.get(1) or given)
        if is_ordered:
            visit.write(module, _LENGTH, NONE)
        tensors.overwrite(visit, given, at_any_time=True)  # As `load_state_dict` does.
    elif name in _HOOKING:
        is_followed = name in torch_api.FORWARD_HOOKS and not is_part(module) and not arguments.named("with_kwargs")
        visit.write(module, Key.HOOKS, given if is_followed else unknown.run(visit, given))
    elif name == "apply":
        inside = descendants(visit, module)
        calls.call(visit, given, Arguments.of(_opened(visit, inside)))
        calls.call_method(visit, _overriding(visit, inside - module.alone, name), name, arguments)
    elif _moves_graphs(name, arguments):
        return unknown.run(visit, module.alone | given)
    elif listed in _LISTING or name == "state_dict":
        return _listing(visit, module, name)
    elif name in ("train", "eval"):
        overriding = _overriding(visit, descendants(visit, module), "train")
        mode = Arguments.of(given or (FALSE if name == "eval" else SCALAR))
        own = attributes.find(visit, overriding, "train", is_called=True)
        calls.call(visit, own - only(own, BuiltinMethod), mode)
    elif name in torch_api.MODULE_MOVES:  # It replaces each buffer by a converted one.
        buffers = only(_held_inside(visit, module), Tensor) - tensors.parameters(visit)
        visit.obligation.recorded(visit, tensors.graph_of(visit, buffers))
        tensors.write(visit, buffers if visit.is_edited else NOTHING, NOTHING)
    elif name not in effects.MODULE_CHORES:
        return _as_collection(visit, module, name, arguments)
    return visit.heap.make(PackageData, "handle", None, False).alone if "hook" in name else module.alone


def _moves_graphs(method: str, arguments: Arguments) -> bool:
    """Whether a state dict is made or loaded from the tensors themselves, and not from their values."""
    if method == "state_dict":
        return may_be_true(arguments.named("keep_vars") | arguments.get(0, "destination"))
    return method == "load_state_dict" and may_be_true(arguments.get(2, "assign"))


def _overriding(visit: Visit, modules: Value, name: str) -> Value:
    """Those whose class has its own version of a method that torch calls."""
    return frozenset(
        each
        for each in modules
        if (isinstance(each, Instance) and classes.members(visit, each.cls, name))
        or only(visit.read(each, name), *ROUTINES, Instance)
    )


def _listing(visit: Visit, module: Object, name: str) -> Value:
    inside = descendants(visit, module)
    if name == "state_dict" and (overriding := _overriding(visit, inside - module.alone, name)):
        return unknown.run(visit, overriding)
    if "children" in name and not (isinstance(module, Layer) and not is_container(module)):
        found = _children(visit, visit.load(module) | visit.read(module, "module"))  # It may be wrapped.
    elif "module" in name or "children" in name:
        found = _opened(visit, inside)
    else:
        held = _held_inside(visit, module) if "parameter" not in name else NOTHING
        found = tensors.parameters(visit) | only(held, Tensor)
    if name == "state_dict":
        state = visit.collection("dict", tensors.detached(visit, found))
        visit.write(state, Key.KEYS, SCALAR)
        return state.alone
    return visit.collection("list", visit.tuple_of(SCALAR, found).alone if "named" in name else found).alone


def _as_collection(visit: Visit, module: Object, name: str, arguments: Arguments) -> Value:
    """`append`, `items` and the other methods that containers of modules share with lists and dicts."""
    is_dict = name in ("update", "items", "keys", "values", "get") or (
        isinstance(module, Layer) and class_name(module).endswith("Dict")
    )
    view = visit.heap.make(Collection, "dict" if is_dict else "list", ("entries", module))
    view.fields = module.fields
    visit.write(view, Key.KEYS, SCALAR)
    visit.write(module, _LENGTH, NONE if name in ("pop", "insert", "append", "extend", "clear") else NOTHING)
    result = containers.call_method(visit, view, name, arguments)
    tensors.overwrite(visit, visit.load(module), at_any_time=True)  # They may be weights now.
    return module.alone if result == NONE else result
