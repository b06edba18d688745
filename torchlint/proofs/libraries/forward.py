"""Calling a module: its hooks, and the forward pass of a package's layer or model."""

from __future__ import annotations

from collections.abc import Hashable

from torchlint.proofs.libraries import dtypes, modules, tensors
from torchlint.proofs.python import calls, iteration, unknown
from torchlint.proofs.state.objects import (
    NONE,
    NOTHING,
    ROUTINES,
    TRUE,
    UNKNOWN,
    UNPICKLED,
    Arguments,
    Collection,
    ElementKind,
    Imported,
    Instance,
    Iterator,
    Key,
    Layer,
    Object,
    PackageData,
    Scalar,
    Tensor,
    Value,
    may_be_true,
    only,
)
from torchlint.proofs.state.visit import Visit
from torchlint.tables import effects, frameworks, torch_api

_SETTINGS = (Key.ALL, Key.HOOKS, Key.DISTRIBUTED)


def distinct(visit: Visit, callees: Value) -> list[Layer]:
    """The layers among them. Of those that are alike and have had nothing put into them, one stands for all."""
    layers = [each for each in callees if type(each) is Layer]
    if len(layers) == 1:
        return layers
    found: dict[Hashable, Layer] = {}
    for each in sorted(layers):
        is_plain = effects.is_leaf(each.name) and not any(visit.read(each, key) for key in _SETTINGS)
        found.setdefault((each.name, each.is_in_place) if is_plain else each, each)
    return list(found.values())


def call(visit: Visit, callees: Value, arguments: Arguments) -> Value:
    """`callees` are one layer, or instances of one class."""
    hooks = NOTHING.union(*(visit.read(each, Key.HOOKS) for each in callees))
    if any(visit.read(each, Key.DISTRIBUTED) for each in callees):
        visit.obligation.on_grad_mode(visit)
    if not hooks:
        return calls.call_method(visit, callees, "forward", arguments)
    # Hooks before and after differ in how many arguments they take. Each gets what the others have returned.
    inputs = visit.collection("tuple", arguments.everything, ("inputs", callees))
    if replaced := calls.call(visit, hooks, Arguments.of(callees, inputs.alone)) - NONE:
        visit.store(inputs, None, replaced | iteration.items(visit, replaced))
        arguments = Arguments.any_of(visit.load(inputs))
    outputs = visit.collection("tuple", calls.call_method(visit, callees, "forward", arguments), ("outputs", callees))
    replaced = calls.call(visit, hooks, Arguments.of(callees, inputs.alone, visit.load(outputs))) - NONE
    visit.store(outputs, None, replaced)
    return visit.load(outputs)


def run_layer(visit: Visit, layer: Layer, arguments: Arguments) -> Value:
    short, given, held = modules.class_name(layer), arguments.everything, visit.load(layer)
    if short == "Sequential":
        return _run_sequence(visit, layer, arguments.get(0, "input"))
    if modules.is_container(layer):
        return NOTHING
    if modules.is_part(layer):  # It may be a method that puts a module or a function into the model.
        visit.store(layer, None, only(_spread(visit, given), Layer, Instance, *ROUTINES))
    tensors.overwrite(visit, only(held, Tensor))  # Running statistics.
    inside = held if effects.is_leaf(layer.name) else _spread(visit, held)
    parts = frozenset(each for each in inside if not isinstance(each, (Scalar, Tensor, Collection, PackageData)))
    if (short in effects.FAST_PATH_LAYERS or modules.is_part(layer)) and _may_be_fused(visit, layer):
        is_plain = _is_plain_encoder(visit, layer, arguments)
        visit.obligation.on_fast_path(visit, tensors.graph_of(visit, given), is_plain=is_plain)
    if not short and any(may_be_true(visit.read(layer, option)) for option in effects.OPAQUE_OPTIONS):
        return unknown.run(visit, layer.alone | given)
    is_in_place = layer.is_in_place or may_be_true(visit.read(layer, "inplace"))
    if is_in_place:
        tensors.write(visit, given, NOTHING)
    elif modules.is_part(layer):  # It may be an activation that works in place.
        tensors.write(visit, only(given, Tensor), NOTHING)
    is_weightless = layer.name.startswith("torch.nn.") and effects.is_weightless(short)
    operands = given | (held - parts) | (NOTHING if is_weightless else tensors.parameters(visit))
    numbers = _numbers(visit, layer, given) if visit.obligation.minds_memory else None
    result = tensors.derive(visit, operands, layer, name=short, numbers=numbers)
    if short in effects.ALIASING_LAYERS or is_in_place or modules.is_part(layer):
        passed = given if short == "Identity" else frozenset(each for each in given if not isinstance(each, Scalar))
        result = tensors.view(visit, passed) | (NOTHING if short == "Identity" else result)
    if parts:
        inner = calls.call(visit, parts - _classes(parts), Arguments.any_of(given | result))
        visit.store(layer, None, only(modules.only_modules(visit, inner), Instance))  # What a factory makes is a part.
        inner |= calls.call(visit, modules.only_modules(visit, inner), Arguments.of(given | result))
        result |= inner | tensors.derive(visit, operands | inner, layer)
    if not short:
        _fill_caches(visit, arguments.without_first().everything, result)
    if not effects.is_leaf(layer.name) and visit.read(layer, Key.HOOKS) >= UNKNOWN:  # Its parts' hooks run in here.
        result |= unknown.run(visit, given | result)
    is_getter = modules.is_part(layer) and given == only(given, Scalar)  # As `get_input_embeddings()`.
    return _shaped(visit, layer, arguments, result) | (layer.alone if is_getter else NOTHING)


def _numbers(visit: Visit, layer: Layer, given: Value) -> ElementKind | None:
    """Indices, and the sizes in a packed sequence, are whole."""
    short = modules.class_name(layer)
    if not effects.is_leaf(layer.name) or ("Pool" in short and visit.load(layer, "return_indices")):
        return None
    return ElementKind.FLOATING if short.startswith(effects.FLOATING_LAYERS) else dtypes.promoted(given)


def _spread(visit: Visit, value: Value) -> Value:
    """With what the containers and configurations among it hold, and the children of the project's modules."""
    found = list(value)
    for each in found:
        is_container = isinstance(each, Collection) or modules.is_sequence(each) or modules.is_configuration(each)
        inner = visit.load(each) if is_container else iteration.items(visit, only(each.alone, Iterator))
        if isinstance(each, Instance):
            inner = modules.only_modules(visit, visit.load(each))
        found += inner.difference(found)
    return frozenset(found)


def _fill_caches(visit: Visit, options: Value, computed: Value) -> None:
    """A language model adds its keys and values to the cache that it is given."""
    for each in options:
        if isinstance(each, Collection) and each.kind == "record":
            visit.store(each, None, only(computed, Tensor))
    if objects := only(options, Instance) - modules.only_modules(visit, options):
        unknown.run(visit, objects | computed)
    if options >= UNKNOWN:
        unknown.escape(visit, computed)


def _shaped(visit: Visit, layer: Layer, arguments: Arguments, result: Value) -> Value:
    """One tensor, or the tuples of them that the layer returns."""
    short = modules.class_name(layer)
    if short in torch_api.PAIR_LAYERS:
        may_be_packed = any(not isinstance(each, (Tensor, Scalar)) for each in arguments.get(0, "input"))
        output = result | tensors.nested(visit, result) if may_be_packed and short in ("GRU", "LSTM", "RNN") else result
        state = visit.tuple_of(result, result, part="state").alone if short == "LSTM" else result
        needs_weights = arguments.get(4, "need_weights") <= TRUE
        return visit.tuple_of(
            output, state | NONE if short == "MultiheadAttention" and not needs_weights else state
        ).alone
    if short and (not layer.name.startswith("timm.") or short in effects.ALIASING_LAYERS):
        is_single = not short.endswith("WithLoss") and not ("Pool" in short and visit.load(layer, "return_indices"))
    else:
        factory = layer.name.rpartition(".")[2]
        is_single = frameworks.returns_one_tensor(layer.name) and factory.islower() and not factory.startswith("get_")
    return result if is_single else result | tensors.nested(visit, result)


def _classes(parts: Value) -> Value:
    return frozenset(
        each for each in parts if isinstance(each, Imported) and not each.name.startswith("torch.nn.functional")
    )


def _may_be_fused(visit: Visit, layer: Layer) -> bool:
    whole = layer.site[1] if modules.is_part(layer) else layer  # type: ignore[index]
    if getattr(whole, "has_fast_path", False):
        return True
    inside = modules.descendants(visit, layer)
    return any(not isinstance(each, Layer) or each.has_fast_path or visit.read(each, "batch_first") for each in inside)


def _is_plain_encoder(visit: Visit, layer: Layer, arguments: Arguments) -> bool:
    """One as torch makes it, given no mask, computes the same on its fused path, unless autocast is on."""
    if len(arguments.positional) != 1 or may_be_true(arguments.without_first().everything):
        return False
    held = modules.descendants(visit, layer)
    held = held.union(*(visit.load(each) for each in held))
    return not modules.is_part(layer) and all(
        isinstance(each, Layer)
        and (modules.is_part(each) or modules.class_name(each) in effects.PLAIN_WHEN_FUSED)
        and not any(visit.read(each, key) for key in (modules.IS_OPENED, Key.COMPUTED, Key.HOOKS))
        and not visit.named(each)
        for each in held
    )


def _may_be_module(held: Object) -> bool:
    return (
        held.maker.startswith((UNPICKLED, *effects.GIVES_IMAGES))
        if isinstance(held, PackageData)
        else not isinstance(held, Imported)
    )


def _run_sequence(visit: Visit, sequence: Layer, value: Value) -> Value:
    order = modules.order_of(visit, sequence)
    if order is not None:
        for layers in order:
            value = calls.call(visit, layers, Arguments.of(value))
        return value
    layers, outputs = frozenset(each for each in visit.load(sequence) if _may_be_module(each)), NOTHING
    while True:
        more = calls.call(visit, layers, Arguments.of(value | outputs))
        if more <= outputs:
            return outputs | value  # It may be empty.
        outputs |= more
