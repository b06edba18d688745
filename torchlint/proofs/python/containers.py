"""Indexing, and the methods of lists, tuples, sets and dicts."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Sequence

from torchlint.proofs.libraries import modules, packages, tensors, text
from torchlint.proofs.python import attributes, calls, classes, iteration, operators, unknown
from torchlint.proofs.state.objects import (
    NONE,
    NOTHING,
    ROUTINES,
    SCALAR,
    SLICE,
    Arguments,
    BuiltinMethod,
    Class,
    Collection,
    Imported,
    Instance,
    Iterator,
    Key,
    Layer,
    Object,
    PackageData,
    Scalar,
    Selector,
    Tensor,
    Unknown,
    Value,
    is_unpickled,
    keys_of,
    only,
)
from torchlint.proofs.state.visit import Visit

METHODS = frozenset({*dir(list), *dir(set), *dir(OrderedDict), *dir(deque), "most_common"})
_OF_MAPPINGS = frozenset({"get", "items", "keys", "values"})
_ADDING = frozenset({"add", "append", "appendleft", "insert"})
_EXTENDING = frozenset({"extend", "extendleft", "update"})
_TAKING = frozenset({"get", "pop", "popleft", "setdefault"})
_SEARCHING = frozenset({"count", "discard", "index", "isdisjoint", "move_to_end", "remove"})
_ORDERING = frozenset({"clear", "reverse", "rotate", "sort"})


def _keys(holder: Collection, index: Selector) -> Sequence[str | int | None]:
    """The cells that an index may stand for."""
    if holder.length and index.position is not None:
        return [index.position % holder.length]
    return keys_of(index.value) if holder.kind == "dict" else [None]


def make_slice(visit: Visit, bounds: Value) -> Value:
    if all(isinstance(each, Scalar) for each in bounds):
        return SLICE
    made = visit.heap.make(PackageData, "builtins.slice", visit.site())
    visit.store(made, None, bounds)
    return SLICE | made.alone


def _may_be_slice(index: Value) -> bool:
    return any(type(each) is Unknown or is_unpickled(each) for each in index)


def load_item(visit: Visit, holders: Value, index: Selector) -> Value:
    if index.value >= SLICE and not index.is_slice:  # It came in a variable.
        sliced = load_item(visit, holders, index._replace(is_slice=True))
        return sliced | load_item(visit, holders, Selector(index.value - SLICE | SCALAR))
    indexed, node = frozenset([each for each in holders if type(each) is Tensor]), visit.node
    tensors.read_index(visit, indexed and index.value)
    found = tensors.view(visit, indexed)
    for holder in holders - indexed:
        if not isinstance(holder, Instance):
            found |= _load_item(visit, holder, index)
            visit.node = node
    for cls, instances in classes.by_class(holders).items():
        if classes.members(visit, cls, "__getitem__"):
            found |= calls.call_method(visit, instances, "__getitem__", Arguments.of(index.value))
        elif classes.torch_bases(visit, cls):
            found = found.union(*(modules.item(visit, each, index) for each in instances))
    return found


def _load_item(visit: Visit, holder: Object, index: Selector) -> Value:
    if isinstance(holder, Collection):
        if index.is_slice:
            return visit.collection("list", visit.load(holder), "slice").alone
        if holder.kind == "dict":
            visit.identify(index.value)
        if holder.kind == "dict" and visit.read(holder, Key.INNER):  # The factory of a `defaultdict`.
            visit.store(holder, None, calls.call(visit, visit.read(holder, Key.INNER), Arguments()))
            visit.write(holder, Key.KEYS, index.value)
        found = NOTHING.union(*(visit.load(holder, key) for key in _keys(holder, index)))
        return found | holder.alone if holder.kind != "dict" and _may_be_slice(index.value) else found
    if isinstance(holder, PackageData):
        visit.identify(index.value)
        return packages.use(visit, holder)
    if isinstance(holder, Layer):
        is_sliced = modules.class_name(holder) == "Sequential" and _may_be_slice(index.value)
        return modules.item(visit, holder, index) | (holder.alone if is_sliced else NOTHING)
    if isinstance(holder, Scalar):
        text.forbid(visit, holder.alone)
        return NOTHING if holder.alone == NONE else SCALAR
    if isinstance(holder, Unknown):
        return tensors.call_on_unknown(visit, Arguments()) if index.has_slices else unknown.run(visit, index.value)
    if isinstance(holder, Imported) and holder.name.endswith(".__dict__"):
        return packages.any_member(visit, holder.name.removesuffix(".__dict__"))
    if isinstance(holder, Imported):
        return (
            holder.alone
            if holder.name.startswith(("typing.", "builtins."))
            else packages.call(visit, holder.name, Arguments.of(index.value))
        )
    return holder.alone if isinstance(holder, Class) else NOTHING


def store_item(visit: Visit, holders: Value, index: Selector, value: Value) -> None:
    text.forbid(visit, index.value | value)
    for holder in holders:
        if isinstance(holder, Collection):
            is_spread = index.value >= SLICE or (holder.kind != "dict" and _may_be_slice(index.value))
            stored = iteration.items(visit, value) if is_spread else NOTHING
            for key in _keys(holder, index):
                visit.store(holder, key, stored if index.is_slice else stored | value)
            if holder.kind == "dict":
                visit.identify(index.value)
                visit.write(holder, Key.KEYS, index.value)
        elif isinstance(holder, Tensor):
            tensors.read_index(visit, index.value)
            tensors.write(visit, holder.alone, value)
        elif isinstance(holder, PackageData):
            packages.write(visit, holder, value | index.value)
        elif isinstance(holder, Instance) and classes.members(visit, holder.cls, "__setitem__"):
            calls.call_method(visit, holder.alone, "__setitem__", Arguments.of(index.value, value))
        elif isinstance(holder, (Layer, Instance)):
            attributes.store(visit, holder.alone, None, value)
        elif not isinstance(holder, Scalar):
            modules.extend_package(visit, getattr(holder, "name", ""), value)
            unknown.run(visit, holder.alone | value | index.value)


def values_of(visit: Visit, mapping: Object) -> Value:
    """As `**` and `dict` get them from something that is no dict."""
    if isinstance(mapping, Instance):
        iteration.items(visit, calls.call_method(visit, mapping.alone, "keys", Arguments()))
    return load_item(visit, mapping.alone, Selector(SCALAR))


def update(visit: Visit, holder: Collection, sources: Value) -> None:
    """As `dict.update`, which takes mappings and pairs."""
    for source in sources:
        if isinstance(source, Collection) and source.kind == "dict":
            for name, held in visit.named(source).items():
                visit.store(holder, name, held)
            visit.store(holder, None, visit.read(source, Key.ANY))
            visit.write(holder, Key.KEYS, visit.read(source, Key.KEYS))
            continue
        drawn = iteration.items(visit, source.alone)
        keys, values = iteration.unpack(visit, drawn, 2)
        if not isinstance(source, Collection) or source.kind == "record":
            keys, values = keys | drawn, values | values_of(visit, source)
        visit.identify(keys)
        visit.write(holder, Key.KEYS, keys)
        visit.store(holder, None, values)


def fill(visit: Visit, holder: Collection, arguments: Arguments) -> None:
    """As a constructor does."""
    if holder.kind != "dict":
        drawn = iteration.items(visit, arguments.get(0, "iterable"))
        visit.identify(drawn if holder.kind == "set" else NOTHING)
        visit.store(holder, None, drawn)
        return
    update(visit, holder, arguments.get(0) - arguments.more_keywords)
    visit.store(holder, None, arguments.more_keywords)
    for name, value in arguments.keywords.items():
        store_item(visit, holder.alone, Selector(visit.constant(name)), value)
    visit.write(holder, Key.KEYS, SCALAR if arguments.more_keywords else NOTHING)


def attribute(visit: Visit, holder: Collection, name: str, is_called: bool) -> Value:
    method = visit.heap.make(BuiltinMethod, name, holder).alone
    if holder.kind == "record":
        return method if is_called else tensors.field(visit, holder, name)
    is_method = name in METHODS and (holder.kind == "dict" or name not in _OF_MAPPINGS)
    return method if is_method else visit.read(holder, name)  # An `OrderedDict` takes attributes.


def fallback(default: Value) -> Value:
    """It must not decide a branch, in case something is there that the prover has not seen put there."""
    return default | SCALAR if only(default, Scalar) else default


def call_method(visit: Visit, holder: Collection, name: str, arguments: Arguments) -> Value:
    given = arguments.everything
    held = NOTHING if name in _ADDING or name in _EXTENDING else visit.load(holder)
    if name in _ADDING:
        visit.identify(given if holder.kind == "set" else NOTHING)
        visit.store(holder, None, arguments.get(1) if name == "insert" else given)
    elif name in _EXTENDING:
        fill(visit, holder, arguments if holder.kind == "dict" else Arguments.of(given))
    elif name in _TAKING:
        index, default = Selector(arguments.get(0)), arguments.get(1, "default")
        if name == "setdefault":
            store_item(visit, holder.alone, index, default or NONE)
        return load_item(visit, holder.alone, index) | fallback(default or (NONE if name == "get" else NOTHING))
    elif name in ("keys", "values", "items", "popitem", "most_common"):
        keys = visit.read(holder, Key.KEYS) | (SCALAR if holder.kind == "record" else NOTHING)
        drawn = keys if name == "keys" else held if name == "values" else visit.tuple_of(keys, held, part="item").alone
        return drawn if name == "popitem" else visit.collection("list", drawn, name).alone
    elif name in _SEARCHING:
        visit.identify(given | held | iteration.items(visit, only(given, Iterator)))
        return SCALAR
    elif name in _ORDERING:
        operators.order(visit, held if name == "sort" else NOTHING, arguments.named("key"))
    elif name == "copy":
        return holder.alone
    elif holder.kind == "record" and name not in METHODS:
        return (
            unknown.run(visit, holder.alone | given)
            if only(given, *ROUTINES)
            else holder.alone | tensors.derive(visit, held)
        )
    elif holder.kind == "set":
        fill(visit, holder, Arguments.of(given))
        return holder.alone | SCALAR
    else:
        return unknown.run(visit, holder.alone | given)
    return NONE
