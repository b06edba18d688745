"""Finds loops that run the same module on independent inputs, and keep every pass's graph for a later backward."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from torchlint.analysis import graphs, syntax, traits
from torchlint.analysis.call_graph import Context
from torchlint.analysis.downstream import Downstream, downstream_of
from torchlint.analysis.facts import (
    Backward,
    Forward,
    GraphOrigin,
    Loop,
    Source,
    Store,
    Storing,
    UnseenCall,
    Usage,
    common_loops,
)
from torchlint.analysis.subject import Subject, direct_facts
from torchlint.analysis.values import ANY_KEY, Container, Data, Grad, Instance, Layer, Link, Mark, Value
from torchlint.hints import iterations
from torchlint.hints.size import Size
from torchlint.tables import names, torch_api

# Operations through which the gradient of a sum is the sum of the gradients.
_LINEAR = frozenset(
    {"add", "sub", "neg", "sum", "mean", "stack", "cat", "scale", "to", "float", "view", "squeeze", "unsqueeze"}
    | {"", "join", "carried", "cell", "entry", "reshape", "flatten", "cuda", "clone"}
)
_JOINS = torch_api.CONCATENATIONS | {"stack", "sum", "helper"}


@dataclass
class Repetition:
    """`store` keeps, in each iteration of `loops`, a value with the graphs of `forwards`."""

    context: Context
    store: Store
    loops: tuple[Loop, ...]
    forwards: list[Forward]
    downstream: Downstream

    @property
    def is_summed(self) -> bool:
        """Whether what is stored only ever gets to backward as part of a weighted sum."""
        path = self.path()
        operations = {value.operation for value in path}
        is_added = (
            self.store.how is Storing.ACCUMULATE or operations & {"sum", "mean"} or operations >= {"add", "carried"}
        )
        is_sorted = any(type(value) is Container and value.shuffled for value in self.downstream.reached)
        return bool(self.downstream.backwards and is_added) and not is_sorted and all(map(self._is_linear, path))

    def path(self) -> list[Data]:
        """The values between the store and the backward."""
        roots = [root for backward in self.downstream.backwards for root in backward.roots]
        between = graphs.upstream(roots, graphs.keeps_graph) & self.downstream.reached
        return sorted((value for value in between if type(value) is Data), key=lambda value: value.serial)

    def _is_linear(self, value: Data) -> bool:
        if value.operation in ("mul", "div"):
            first, *others = (source for source, link in value.inputs if link is not Link.CUT)
            if value.operation == "mul" and first not in self.downstream.reached and others:
                first, others = others[0], [first]
            return not any(other in self.downstream.reached or graphs.graph_of(other) for other in others)
        # `+=` flows into the tensor that the total started as.
        return value.operation in _LINEAR or value.operation == "new"

    @property
    def origin(self) -> GraphOrigin | None:
        found = self.context.trace.during(GraphOrigin, self.forwards[0].extent)
        return found[0] if found else None


def repetitions(subject: Subject) -> list[Repetition]:
    return subject.once(_agreed, [])


def _agreed(subject: Subject) -> list[Repetition]:
    if not _repeats(subject.alone, is_lenient=True):
        return []
    if not _repeats(subject.alone) and not _repeats(subject.nearby):
        return []
    found: dict[cst.CSTNode, Repetition] = {}
    for context in subject.everywhere:
        for each in _repetitions(context) if context.shows_waste else ():
            if each.store.node not in found or (
                each.downstream.backwards and not found[each.store.node].downstream.backwards
            ):
                found[each.store.node] = each
    # The lists of one loop have one cause, and one rewrite of the loop would undo the other's.
    summed = {each.loops[0].node for each in found.values() if each.is_summed}
    return [each for each in found.values() if each.is_summed or each.loops[0].node not in summed]


def _repeats(contexts: list[Context], is_lenient: bool = False) -> bool:
    return any(True for context in contexts for _ in _repetitions(context, is_lenient))


def _repetitions(context: Context, is_lenient: bool = False) -> Iterator[Repetition]:
    """`is_lenient` takes anything unknown that a caller passes for a module."""
    for store in direct_facts(context, Store):
        if store.is_indirect:
            continue
        outlived = store.loops[len(common_loops(store.since, store.loops)) :]
        loops = tuple(loop for loop in outlived if loop.frame is context.frame and loop.node is not None)
        if not loops or store.grad is Grad.OFF or _is_tensor_table(store, loops):
            continue
        # A loop with its own backward is the training loop, unless that backward runs only now and then.
        loops = tuple(loop for loop in loops if not _steps_each_time(context, store, loop))
        if not loops or _are_few(loops, is_lenient):
            continue
        passes = context.trace.during(Forward, loops[0].extent)
        if not passes:
            continue
        downstream = downstream_of(graphs.leaves(store.stored))
        sources = graphs.upstream([store.stored], graphs.keeps_graph_since(loops[0].serial))
        forwards = [
            forward
            for forward in passes
            if forward.outer is None or forward.outer.serial < loops[0].serial
            if _feeds(context, forward, sources) and not _has_no_layers(context, forward)
            if (_is_model(forward, downstream) or (is_lenient and _is_given(forward)))
        ]
        is_deep = len(forwards) > 1 or any(_is_deep(context, forward) for forward in forwards)
        if is_deep and all(_is_repeated(context, forward, loops) for forward in forwards):
            found = Repetition(context, store, loops, forwards, downstream)
            if _reads_earlier_pass(found, sources) or not (
                is_lenient or (_has_like_pieces(found) and _may_be_many(found))
            ):
                continue
            if _is_short_rollout(found):
                continue
            if found.is_summed or not any(loops[0] in backward.loops for backward in downstream.backwards):
                yield found


def _reads_earlier_pass(found: Repetition, sources: set[Value]) -> bool:
    """Whether what is stored takes in an earlier iteration's output, as in `loss += distance(now, before)`."""
    context = found.context
    totals = {store.slot for store in context.trace.during(Store, found.loops[0].extent)}
    return any(
        any(graphs.graph_of(value, loop.serial) for value in carried.next)
        and any(getattr(target, "operation", "join") != "join" for target, _, _ in carried.head.outputs)
        for loop in found.loops
        for slot, carried in loop.carried.items()
        if carried.head in sources and slot not in totals and slot[0] is context.frame
    )


def _is_short_rollout(found: Repetition) -> bool:
    """A few steps whose outputs are also joined into a sequence are one prediction, and not separate samples."""
    others = (each for each in found.context.trace.during(Store, found.loops[0].extent) if each is not found.store)
    is_joined = any(syntax.last_name(each.source) in torch_api.CONCATENATIONS for each in others)
    return is_joined and iterations.are_short(found.loops)


def _has_like_pieces(found: Repetition) -> bool:
    """Many slices end up joined into one tensor. A list that stays a list is a pyramid, of a few levels."""
    holder, downstream = found.store.holder, found.downstream
    is_one_tensor = found.store.how is Storing.ACCUMULATE or graphs.is_tensor(holder)
    is_unfinished = not downstream.usages - {Usage.PASSED}
    if is_one_tensor or is_unfinished or any(loop.length or iterations.is_over_slices(loop) for loop in found.loops):
        return True
    return any(
        source in downstream.reached and (source is holder or _is_open_list(source) or each.operation == "sum")
        for each in downstream.reached
        if type(each) is Data and each.operation in _JOINS
        for source, _ in each.inputs
    )


def _are_few(loops: tuple[Loop, ...], is_lenient: bool) -> bool:
    may_be_told = is_lenient and any(loop.iterable is not None and loop.iterable.is_given for loop in loops)
    return not may_be_told and iterations.count_of(loops) is Size.SMALL


def _may_be_many(found: Repetition) -> bool:
    return found.is_summed or not all(map(iterations.is_over_given_list, found.loops))


def _is_open_list(value: Value) -> bool:
    return type(value) is Container and ANY_KEY in value.cells and bool(value.cells[ANY_KEY].values)


def _is_tensor_table(store: Store, loops: tuple[Loop, ...]) -> bool:
    """Writes by index in nested loops are TL301's."""
    return type(store.target) is cst.Subscript and len(loops) > 1 and type(store.holder) is not Container


def _steps_each_time(context: Context, store: Store, loop: Loop) -> bool:
    backwards = [each for each in context.trace.during(Backward, loop.extent) if not each.creates_graph]
    if loop is not store.loops[-1] or any(len(each.guards) <= len(store.guards) for each in backwards):
        return bool(backwards)
    return bool(backwards) and not set(backwards) <= set(downstream_of(graphs.leaves(store.stored)).backwards)


def _feeds(context: Context, forward: Forward, sources: set[Value]) -> bool:
    result = forward.result
    return (
        result is not None
        and forward.grad in (Grad.ON, Grad.DEPENDS)
        and any(leaf in sources for leaf in graphs.leaves(result))
    )


def _has_no_layers(context: Context, forward: Forward) -> bool:
    """One of the project's modules that only does arithmetic, as a loss does."""
    trace, extent = context.trace, forward.extent
    is_leaf = type(forward.module) is Instance and len(trace.during(Forward, extent)) == 1
    return is_leaf and not forward.is_frozen and not trace.during(GraphOrigin, extent)


def _is_given(forward: Forward) -> bool:
    return type(forward.module) is Data and forward.module.is_given


def _is_model(forward: Forward, downstream: Downstream) -> bool:
    """A module with layers in it, and not a loss or an activation."""
    module = forward.module
    if type(module) is Data:
        if names.is_loss(forward.name) or names.is_operation(forward.name):
            return False
        is_built = module.maker.rpartition(".")[2][:1].isupper() and graphs.is_submodule(module)
        is_moved = module.has(Mark.MOVED) and bool(not module.maker or downstream.backwards)
        is_named = names.is_model(forward.name) or module.has(Mark.MODULE)
        return is_built or is_moved or (is_named and bool(graphs.is_module(forward)))
    if type(module) is Layer:
        parts = module.children or [module]
        return not all(torch_api.is_stateless_layer(getattr(part, "name", "")) for part in parts)
    return type(module) is Instance


def _is_deep(context: Context, forward: Forward) -> bool:
    if type(forward.module) is not Instance:
        return not graphs.is_single_layer(forward)
    inner = [each for each in context.trace.during(Forward, forward.extent) if each is not forward]
    if forward.summary or any(each.summary and each.summary.is_deep for each in inner):
        return not forward.summary or forward.summary.is_deep
    parts = (each for each in inner if type(each.module) is not Instance or each.summary)
    working = [each for each in parts if _is_model(each, Downstream())]
    if not inner:  # Its forward was not walked, or calls no module.
        procedure = forward.module.lineage.method("forward")
        if names.is_loss(forward.module.lineage.classes[0].name):
            return False
        called = traits.own_calls(procedure.index) if procedure else []
        layers = [name for name in called if not forward.module.lineage.method(name)]
        return procedure is None or len(layers) > 1 or traits.loops_over_own(procedure.index)
    return len(working) > 1 or any(
        not (each.summary or graphs.is_single_layer(each)) or len(each.loops) > len(forward.loops) for each in working
    )


def _is_refined(head: Value, following: Value, fed: set[Value]) -> bool:
    """`x = halve(x)` makes each pass's input from the last one's."""
    return head in fed and getattr(following, "computed", False) and following.identity is not head.identity


def _has_hidden_state(context: Context, module: Value) -> bool:
    """`net.init_hidden()` or `reset_net(net)` shows that a module out of sight carries state from call to call."""
    return any(
        names.resets_state(call.name)
        and any(each and each.identity is module for each in (call.receiver, *call.arguments))
        for call in context.trace.all(UnseenCall)
    )


def _has_own_graph(context: Context, value: Value) -> bool:
    """A `forward`'s arguments are only assumed to have one, which is not enough beside a frozen module."""
    if context.trace.root.procedure.name != "forward":
        return getattr(value, "computed", False)
    return any(origin.source is not Source.INPUT for origin in graphs.graph_of(value).origins)


def _is_repeated(context: Context, forward: Forward, loops: tuple[Loop, ...]) -> bool:
    """Whether it is the same module each time, with inputs that owe nothing to earlier iterations."""
    outer = loops[0]
    if (
        forward.is_checkpointed
        or outer in forward.picked_in
        or any(outer in owner.loops for owner in forward.module.ancestry())
    ):
        return False
    if forward.module is forward.frame.receiver and forward.frame.procedure.name == "forward":
        return False
    targets = (each for loop in loops for target in loop.targets for each in getattr(target, "options", [target]))
    if any(target.identity in forward.module.ancestry() for target in targets):
        return False
    if forward.is_frozen and not any(_has_own_graph(context, value) for value in forward.inputs):
        return False
    if type(forward.module) is Data and _has_hidden_state(context, forward.module):
        return False
    inner = context.trace.during(Forward, forward.extent)
    if any(each.is_checkpointed for each in inner):
        return False
    inputs = [value for each in inner for value in each.inputs]
    made_inside = range(forward.serial, forward.end)
    earlier = graphs.upstream(forward.inputs, graphs.any_link)
    if any(value.serial in made_inside for value in earlier):
        return False
    # State that the module keeps on itself is passed between iterations too.
    used = graphs.upstream(inputs, lambda source, _: source.serial > outer.serial)
    fed = graphs.upstream(forward.inputs, graphs.keeps_graph_since(outer.serial))
    return not any(
        any(graphs.graph_of(value, outer.serial) or _is_refined(carried.head, value, fed) for value in carried.next)
        and carried.head in used
        for loop in loops
        for carried in loop.carried.values()
    )
