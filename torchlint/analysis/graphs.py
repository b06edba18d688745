"""Does a value carry a graph, and where from? Answered by following the flow graph upstream."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from torchlint.analysis.facts import Forward, GraphOrigin, Source
from torchlint.analysis.values import Constant, Container, Data, Grad, Instance, Layer, Link, Mark, Value, ValueKind
from torchlint.tables import frameworks, names, torch_api
from torchlint.tables.enums import only_members

# Nodes that only pass on the values that come into them.
_HOLDERS = frozenset({"", "join", "pick", "carried", "entry", "cell", "attribute"})

_MAY_LOAD_MODULES = frozenset({"", "torch.load", "torch.jit.load", "torch.hub.load"})


@only_members
class Certainty(IntEnum):
    NO = 0
    GUESS = 1  # Going by a name or a convention.
    SURE = 2


def is_module(forward: Forward) -> Certainty:
    """Whether what was called is a torch module."""
    module, file = forward.module, forward.frame.procedure.file
    if not isinstance(module, Data):
        return Certainty.SURE if isinstance(module, (Layer, Instance)) else Certainty.NO
    if module.has(Mark.MODULE):
        return Certainty.SURE if file.uses_torch else Certainty.NO if file.has_rival else Certainty.GUESS
    if forward.result is not None and forward.result.has(Mark.MODULE):
        return Certainty.NO  # A class or a factory.
    if module.kind is ValueKind.PLAIN and module.operation == "cut":
        return Certainty.NO  # Another library made it, such as an inference engine.
    if is_submodule(module):
        return Certainty.NO if names.is_metric(forward.name) else Certainty.GUESS
    if not module.operation and not module.has(Mark.MOVED) and names.is_class(forward.name):
        return Certainty.NO
    if (
        not file.uses_torch
        or file.has_rival
        or module.maker not in _MAY_LOAD_MODULES
        or _is_from_unknown_package(module)
    ):
        return Certainty.NO
    takes_data = any(type(value) is not Constant for value in forward.inputs)
    return Certainty.GUESS if takes_data and (names.is_model(forward.name) or module.has(Mark.MOVED)) else Certainty.NO


def _is_from_unknown_package(value: Data) -> bool:
    """`model, prepare = load()`: nothing shows that what an installed package returns has weights that train."""
    whole = value.parent if value.operation == "part" else None
    package = whole.maker.partition(".")[0] if type(whole) is Data else ""
    return bool(package) and package not in frameworks.TORCH_FAMILY


def is_submodule(value: Value) -> bool:
    """Whether something unknown is an attribute of a module."""
    return any(
        type(owner) is Layer or (type(owner) is Instance and owner.lineage.is_module) or owner.has(Mark.MODULE)
        for owner in value.ancestry()[1:]
    )


def is_single_layer(forward: Forward) -> bool:
    module = forward.module
    if type(module) is not Layer or not module.name or "." in module.name or module.name in torch_api.DEEP_LAYERS:
        return False
    working = [child for child in module.children if not torch_api.is_stateless_layer(getattr(child, "name", ""))]
    return len(working) <= 1 and all(type(child) is Layer and child.name != "Sequential" for child in working)


def starts_graph(origin: GraphOrigin) -> Certainty:
    if origin.grad is Grad.UNSURE:
        return Certainty.NO
    certainty = Certainty.GUESS if origin.is_guess else Certainty.SURE
    if origin.source is Source.FORWARD and origin.forward is not None:
        return min(certainty, is_module(origin.forward))
    return certainty


@dataclass
class Graph:
    origins: list[GraphOrigin] = field(default_factory=list)
    certainty: Certainty = Certainty.NO

    def __bool__(self) -> bool:
        return bool(self.origins)

    @property
    def main(self) -> GraphOrigin:
        """The origin to name in a message."""
        order = (Source.FORWARD, Source.PARAMETER, Source.INPUT, Source.BACKPROPAGATED)
        return min(self.origins, key=lambda origin: (order.index(origin.source), -origin.serial))


def graph_of(value: Value, after: int = 0, without: Iterable[Value] = ()) -> Graph:
    """The graphs that `value` carries, among those started after the time `after`, if `without` carried none."""
    graph, best = Graph(), dict.fromkeys((value, *without), Certainty.SURE)
    found: dict[GraphOrigin, None] = {}
    pending = [value]
    while pending:
        current = pending.pop()
        certainty = best[current]
        if current.has(Mark.DETACHED) or (type(current) is Container and current.is_overwritten):
            continue
        if type(current) is Data and current.serial > after:
            for origin in (current.origin, current.witness):
                if origin is not None and (level := min(certainty, starts_graph(origin))):
                    found[origin] = None
                    graph.certainty = max(graph.certainty, level)
        for source, link in current.inputs:
            level = min(certainty, _passes_graph(source, link, current))
            if level > best.get(source, Certainty.NO) and (source.serial > after or not _is_settled(source)):
                best[source] = level
                pending.append(source)
    graph.origins = list(found)
    return graph


def _is_settled(value: Value) -> bool:
    """Whether nothing newer than the value can have flowed into it."""
    return type(value) is Data and value.operation not in ("cell", "new", "attribute")


def _passes_graph(source: Value, link: Link, target: Value) -> Certainty:
    if link <= Link.OPERATION:
        return Certainty.SURE
    if link is Link.CUT or type(target) is not Data:
        return Certainty.NO
    if target.call is not None and target.call.grad is not Grad.UNSURE and is_module(target.call):
        return is_module(target.call)
    is_used_as_tensor = target.operation in ("part", "entry") and target.has(Mark.TENSOR)
    if link is Link.GUESS or (is_used_as_tensor and type(source) is Data and source.origin is not None):
        return Certainty.GUESS
    return Certainty.NO


def is_tensor(value: Value) -> bool:
    """Whether `value` is proven to be one tensor, so that `.detach()` can be called on it."""
    pending, seen, proofs = [value], {value}, 0
    while pending:
        current = pending.pop()
        if type(current) is not Data:
            return False
        if _shows_tensor(current):
            proofs += 1
            continue
        if current.operation not in _HOLDERS or not (current.inputs or current.operation == "cell"):
            return False
        for source, link in current.inputs:
            if link is not Link.SAME and link is not Link.CUT:
                return False
            if link is Link.SAME and source not in seen:
                seen.add(source)
                pending.append(source)
    return proofs > 0


def _shows_tensor(value: Data) -> bool:
    if Mark.BACKPROPAGATED in value.marks:
        return True
    if value.operation in _HOLDERS:
        return False
    if value.kind is ValueKind.TENSOR:
        return True
    # Only a tensor can come of arithmetic on something with a graph, or have both a graph and a tensor's methods.
    is_operation = value.operation in torch_api.DIFFERENTIABLE or value.operation in ("max", "min")
    is_proven = is_operation or (value.has(Mark.TENSOR) and value.origin is not None)
    if value.witness is not None and not value.witness.is_guess and value.operation != "index":
        return True
    return is_proven and graph_of(value).certainty is Certainty.SURE


def is_discrete(value: Value) -> bool:
    """Whether it comes straight from something like `argmax` or `multinomial`."""
    sources = upstream([value], lambda _, link: link is Link.SAME)
    return all(getattr(each, "operation", "") in ("cut", "join") for each in sources)


def leaves(value: Value) -> Iterator[Data]:
    """The tensors, or what may be tensors, in `value`."""
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        if type(current) is Container and not current.is_overwritten:
            fresh = [item for item in current.contents if item not in seen]
            seen.update(fresh)
            pending.extend(fresh)
        elif type(current) is Data:
            yield current


def upstream(values: Iterable[Value], follow: Callable[[Value, Link], bool]) -> set[Value]:
    """`values` and all that they come from, going back over the links that `follow` accepts."""
    pending = list(values)
    seen = set(pending)
    while pending:
        for source, link in pending.pop().inputs:
            if source not in seen and type(source) is not Constant and follow(source, link):
                seen.add(source)
                pending.append(source)
    return seen


def any_link(_source: Value, _link: Link) -> bool:
    return True


def keeps_graph(_source: Value, link: Link) -> bool:
    return link is not Link.CUT


def keeps_graph_since(time: int) -> Callable[[Value, Link], bool]:
    return lambda source, link: link is not Link.CUT and source.serial > time
