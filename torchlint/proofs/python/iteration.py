"""Iterating and unpacking."""

from __future__ import annotations

from torchlint.proofs.libraries import modules, packages, tensors, text
from torchlint.proofs.python import calls, classes, containers, functions, unknown
from torchlint.proofs.state.objects import (
    NONE,
    NOTHING,
    SCALAR,
    Arguments,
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
)
from torchlint.proofs.state.visit import Visit

UNBATCHED = "unbatched", None
"""A loader's cell that is not empty if it may hand out the samples themselves."""


def items(visit: Visit, value: Value) -> Value:
    found, node = NOTHING, visit.node
    for each in value:
        if (key := ("iterate", each)) not in visit.visiting:
            visit.visiting.add(key)
            found |= _items(visit, each)
            visit.visiting.remove(key)
            visit.node = node
        elif isinstance(each, Iterator):  # One that is made in a loop may draw from itself.
            found |= visit.read(each, Key.RESULT)
    return found


def unpack(visit: Visit, value: Value, count: int) -> list[Value]:
    fixed = [each for each in value if isinstance(each, Collection) and each.length is not None]
    others = items(visit, value.difference(fixed))
    return [others.union(*(visit.load(each, at) for each in fixed if each.length == count)) for at in range(count)]


def _items(visit: Visit, source: Object) -> Value:
    if isinstance(source, Collection):
        if source.kind == "record":  # It may be a dict as well as a tuple.
            return visit.load(source) | (SCALAR if source.length is None else NOTHING)
        return visit.read(source, Key.KEYS) if source.kind == "dict" else visit.load(source)
    if isinstance(source, Tensor):
        return tensors.view(visit, source.alone)
    if isinstance(source, Scalar):
        text.forbid(visit, source.alone)
        return NOTHING if source.alone == NONE else SCALAR
    if isinstance(source, Iterator):
        return _draw(visit, source)
    if isinstance(source, PackageData):
        return packages.use(visit, source)
    if isinstance(source, Layer):
        return modules.entries(visit, source)
    if isinstance(source, Instance):
        return _of_instance(visit, source)
    if isinstance(source, Imported):
        return containers.load_item(visit, source.alone, Selector(SCALAR))
    is_opaque = isinstance(source, Unknown) or (isinstance(source, Class) and classes.is_opaque(visit, source))
    return unknown.run(visit) if is_opaque else NOTHING


def _of_instance(visit: Visit, source: Instance) -> Value:
    found = calls.call_method(visit, source.alone, "__next__", Arguments())
    found |= items(visit, calls.call_method(visit, source.alone, "__iter__", Arguments()))
    if classes.torch_bases(visit, source.cls):
        found |= modules.entries(visit, source)
    return found | containers.load_item(visit, source.alone, Selector(SCALAR))  # `reversed` indexes it in any case.


def lazily(visit: Visit, kind: str, *sources: Value) -> Iterator:
    made = visit.heap.make(Iterator, kind, visit.site(len(sources)))
    visit.write(made, Key.INNER, visit.tuple_of(*sources, part="sources").alone)
    if visit.is_edited:  # Making it may already unbind a tensor, or run an `__iter__`.
        items(visit, made.alone)
    return made


def _draw(visit: Visit, iterator: Iterator) -> Value:
    if iterator.kind == "generator":
        return functions.resume(visit, iterator)
    if iterator.kind == "loader":
        return _batches(visit, iterator)
    found = NOTHING
    for listed in visit.read(iterator, Key.INNER):
        if not isinstance(listed, Collection) or listed.length is None:
            return unknown.run(visit, iterator.alone)
        sources = [visit.load(listed, position) for position in range(listed.length)]
        if iterator.kind in ("map", "filter"):
            drawn = [items(visit, source) for source in sources[1:]]
            result = calls.call(visit, sources[0], Arguments(drawn))
            found |= result if iterator.kind == "map" else NOTHING.union(*drawn)
        elif iterator.kind == "zip":
            found |= _zipped(visit, iterator, [items(visit, source) for source in sources])
        else:
            drawn = [items(visit, source) for source in sources]
            is_zipped = iterator.kind == "zip any"
            found = found.union(*([visit.collection("tuple", drawn[0], iterator).alone] if is_zipped else drawn))
    visit.write(iterator, Key.RESULT, found)  # `cycle` and `product` give out later what they drew before.
    return visit.read(iterator, Key.RESULT)


def _zipped(visit: Visit, iterator: Iterator, drawn: list[Value]) -> Value:
    made = visit.heap.make(Collection, "tuple", iterator, len(drawn))
    for position, item in enumerate(drawn):
        visit.store(made, position, item)
    return made.alone


def _batches(visit: Visit, loader: Iterator) -> Value:
    """Without workers, a `DataLoader` runs its dataset in the grad mode of the loop."""
    dataset, collate = visit.load(loader, "dataset"), visit.load(loader, "collate_fn")
    keys = items(visit, visit.load(loader, "sampler") | items(visit, visit.load(loader, "batch_sampler")))
    calls.call(visit, visit.load(loader, "worker_init_fn"), Arguments.of(SCALAR))
    samples = containers.load_item(visit, dataset, Selector(SCALAR | keys)) | items(visit, dataset)
    lone = visit.read(loader, UNBATCHED) and samples
    batches = calls.call(visit, collate, Arguments.of(visit.collection("list", samples, loader).alone | lone))
    if collate and not any(isinstance(each, Scalar) for each in collate):
        return batches
    batch = visit.heap.make(PackageData, "batch", visit.site(loader), True, True)
    visit.store(batch, None, tensors.collate(visit, samples))
    return batches | packages.held_by(visit, batch) | lone
