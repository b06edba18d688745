"""Shows that each iteration's loss can have a backward of its own, and where in the loop that goes."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

import libcst as cst

from torchlint.analysis import graphs, syntax
from torchlint.analysis.call_graph import Context
from torchlint.analysis.downstream import downstream_of
from torchlint.analysis.facts import Backward, Forward, Frame, Loop, Store, UnseenCall, Usage
from torchlint.analysis.subject import Subject
from torchlint.analysis.values import Data, Grad, Mark, Value
from torchlint.fixes.backward_per_iteration.graph_cuts import always_has_graph, may_have_graph
from torchlint.fixes.backward_per_iteration.summands import Summand
from torchlint.fixes.shared import evaluation, variables
from torchlint.fixes.shared.anatomy import Anatomy
from torchlint.fixes.shared.composer import Composer
from torchlint.fixes.shared.declined import Declined, given, require
from torchlint.project.index import FileIndex, FunctionIndex, Index
from torchlint.project.nodes import spelling
from torchlint.project.text_filters import may_follow
from torchlint.tables import frameworks

_DISTRIBUTED = (
    *("DistributedDataParallel", "DistributedOptimizer", "FullyShardedDataParallel", "fully_shard"),
    *("DDP", "FSDP", "horovod", "deepspeed", "no_sync"),
)
_CUTTING = ("data", "detach", "item", "len", "shape", "size")
_SHARED = "the iterations share a part of their graphs"


def _outlives(store: Store, loop: Loop) -> bool:
    return loop in store.loops and loop not in store.since


def summing_stores(context: Context, loops: Sequence[Loop], backward: Backward) -> list[Store]:
    """The stores through which a graph leaves the loop for the backward."""
    found = [
        store
        for store in context.trace.during(Store, loops[0].extent)
        if _outlives(store, loops[0])
        and may_have_graph(store.stored)
        and backward in downstream_of(graphs.leaves(store.stored)).backwards
    ]
    require(not any(store.is_indirect for store in found), "a total is updated by way of other variables")
    require(
        all(store.frame is context.frame for store in found), "a function called in the loop keeps a term of its own"
    )
    require(all(store.loops[-1] is loops[-1] for store in found), "the losses are summed at several depths")
    return found


def check(
    subject: Subject,
    context: Context,
    loops: Sequence[Loop],
    backward: Backward,
    summands: Sequence[Summand],
    stores: Sequence[Store],
    extras: Sequence[Value | None],
) -> None:
    frame, trace, loop = context.frame, context.trace, loops[0]
    _check_setting(subject, context, loop)
    _check_state(subject, context, loop)
    require(summands and all(store.grad is not Grad.UNSURE for store in stores), "grad may be off in the loop")
    between = range(loop.serial, backward.serial)
    require(not trace.during(Backward, between), "another backward runs before this one")
    subtotals = set(_subtotals(context, loop))
    for summand in summands:
        values = [frame.values.get(node) for _, node in summand.terms]
        require(any(always_has_graph(each, False, subtotals) for each in values), "some losses may have no graph")
        mentions = (variables.mentions(node, summand.holder) for _, node in summand.terms)
        require(not any(mentions), f"each loss depends on `{summand.holder}`")
    losses = [value for each in summands for _, node in each.terms if (value := frame.values.get(node))]
    sources = graphs.upstream(losses, graphs.keeps_graph_since(loop.serial))
    for each in loops:
        for carried in each.carried.values():
            require(carried.head not in sources or not any(map(may_have_graph, carried.next)), _SHARED)
    everything = graphs.upstream(losses, graphs.keeps_graph)
    for store in trace.during(Store, loop.extent):
        require(
            not (_outlives(store, loops[-1]) and store.stored in everything and may_have_graph(store.stored)), _SHARED
        )
    later = [value for value in extras if value and value.serial > loop.serial]
    others = graphs.upstream(later, graphs.keeps_graph_since(loop.serial))
    is_apart = not any(value.serial in loop.extent and may_have_graph(value) for value in others)
    require(None not in extras and is_apart, "another term uses a tensor from the loop")
    made = [value for value in trace.values_during(loop.extent) if type(value) is Data and value.computed]
    downstream = downstream_of(value for value in made if value.operation != "carried")
    require(
        downstream.backwards == [backward] and Usage.INSPECTED not in downstream,
        "something else needs the losses' graphs",
    )
    for call in trace.during(UnseenCall, range(loop.end, backward.serial)):
        is_given = any(value.has(Mark.OPTIMIZER) for value in call.arguments) or "grad" in call.name
        require(not is_given, f"`{call.name}` may clear the gradients before the backward")
    words = {
        word for each in (frame, *evaluation.frames_during(context, between)) for word in _words_during(each, between)
    }
    require("grad" not in words, "gradients are read before the backward")


def _check_state(subject: Subject, context: Context, loop: Loop) -> None:
    """A module that keeps a tensor from one pass to the next, as a spiking layer does, joins their graphs.

    One that is not known may be any of the project's.
    """
    anatomy = Anatomy(subject, *(forward.module for forward in evaluation.outermost_forwards(context, loop.extent)))
    walked = {frame.procedure.index for frame in evaluation.frames_during(context, loop.extent)}
    resolver = subject.subjects.call_graph.resolver
    defines_forward = partial(may_follow, word="forward", before="def")
    files = [] if anatomy.is_complete else resolver.files_where("forward", _has_carried_state, defines_forward)
    others = (function for file in files for function in file.index.named("forward"))
    for function in (*(procedure.index for procedure in anatomy.procedures), *others):
        owner = function.owner if isinstance(function, FunctionIndex) else None
        if owner and function not in walked and (state := _carried_state(function)):
            raise Declined(f"`{owner.name}` carries `{state}` from one pass to the next")
    is_spiking = any(file.index.uses(*frameworks.STATEFUL_PACKAGES) for file in evaluation.files_on_stack(subject))
    require(not is_spiking, "spiking layers carry their state from one pass to the next")


def _has_carried_state(file: FileIndex, method: str) -> bool:
    return any(map(_carried_state, file.named(method)))


def _carried_state(forward: Index) -> str | None:
    """An attribute that a `forward` computes from its old value and from a variable, without detaching it."""
    for write in forward.writes:
        name = spelling(write.target)
        if name.startswith("self.") and not (value := Index(write.value)).has(*_CUTTING):
            is_update = write.operator is not None or name in map(spelling, value.nodes(ast.Attribute))
            if is_update and value.variables - {"self", "torch"}:
                return name
    return None


def _subtotals(context: Context, outer: Loop) -> Iterator[Value]:
    """What inner loops leave behind, where they add to it as often in one iteration of `outer` as in any other."""
    changed = variables.changed(outer.node) if outer.node else set()
    for loop in context.trace.loops:
        if loop.serial in outer.extent and loop.frame is outer.frame and type(loop.node) is cst.For:
            is_straight = not variables.jumps(loop.node) and cst.If not in map(type, syntax.walk(loop.node))
            if is_straight and changed.isdisjoint(variables.names(loop.node.iter)):
                yield from (value for carried in loop.carried.values() for value in carried.next)


def _words_during(frame: Frame, extent: range) -> Iterator[str]:
    for node, when in frame.extents.items():
        if isinstance(node, cst.BaseSmallStatement) and when.start in extent and when.stop in extent:
            yield from ("grad" if word.startswith("clip_grad") else word for word in syntax.words(node))


def _check_setting(subject: Subject, context: Context, loop: Loop) -> None:
    """What the callers put around the loop counts too."""
    statement = subject.statement(loop.node or subject.procedure.node)
    for each in subject.everywhere:
        start = each.frame.extents.get(statement, range(0))
        forwards = each.trace.during(Forward, start)
        is_wrapped = any(owner.has(Mark.DISTRIBUTED) for forward in forwards for owner in forward.module.ancestry())
        is_wrapped |= any(frame.procedure.file.index.uses(*_DISTRIBUTED) for frame in each.frame.stack())
        require(not is_wrapped, "under DDP each backward would all-reduce, unless all but the last are in `no_sync()`")
        for name in syntax.variables(statement) if each.frame is not context.frame else ():
            theirs, ours = each.frame.values.get(name), context.frame.values.get(name)
            if theirs is not None and theirs.serial < start.start and may_have_graph(theirs):
                require(ours is not None and may_have_graph(ours), f"only some callers give `{name.value}` a graph")
        is_cast = any(forward.autocast is not None and forward.autocast.serial < start.start for forward in forwards)
        is_cast = is_cast or any("autocast" in frame.procedure.decorator_names for frame in each.frame.stack())
        require(not is_cast, "backward should not run under the `autocast` that is around the loop")


def groups(composer: Composer, loop: Loop, summands: Sequence[Summand]) -> list[tuple[list[Summand], cst.CSTNode]]:
    """Losses that share one backward, since they may share a graph; each group with its last line."""
    subject, by_block = composer.subject, dict[cst.CSTNode, list[tuple[Summand, cst.BaseStatement]]]()
    body = getattr(loop.node, "body", None)
    if type(body) is cst.SimpleStatementSuite and list(body.body) == [each.statement for each in summands[:1]]:
        return [(list(summands), body)]
    for summand in sorted(summands, key=lambda each: composer.span(each.statement).start):
        line = composer.own_line(summand.statement)
        # The backward goes after a `with autocast()`, not in it.
        while type(outer := subject.parents[subject.parents[line]]) is cst.With:
            require(not variables.jumps(outer), "the loop is left from inside a `with` block")
            line = outer
        around = subject.ancestors(line)
        inside = around[: around.index(given(loop.node, "the loop is out of sight"))] if loop.node in around else None
        is_plain = inside is not None and all(
            isinstance(each, cst.If | cst.Else | cst.IndentedBlock) for each in inside
        )
        require(is_plain, "the loss is added inside a block that the backward should not be in")
        by_block.setdefault(subject.parents[line], []).append((summand, line))
    blocks = list(by_block)
    for first, second in ((a, b) for at, a in enumerate(blocks) for b in blocks[at + 1 :]):
        choice = next((each for each in subject.ancestors(first) if each in subject.ancestors(second)), None)
        require(type(choice) is cst.If, "an iteration may add several losses that share a graph")
    for members in by_block.values():
        siblings, last = composer.siblings(members[0][1]), members[-1][1]
        for summand, line in members:
            passed = siblings[siblings.index(line) : siblings.index(last) + 1]
            require(not any(map(variables.jumps, passed)), "an iteration may add only some of its losses")
            name, end = syntax.dotted(summand.terms[0][1]), composer.span(summand.statement).end
            rebound = (each for statement in passed for each in variables.bindings(statement, name or ""))
            require(
                all(composer.span(each).start < end for each in rebound), f"`{name}` is rebound before its backward"
            )
    return [([summand for summand, _ in members], members[-1][1]) for members in by_block.values()]


def unshadowed(composer: Composer, frame: Frame, comprehension: cst.CSTNode) -> dict[cst.CSTNode, str]:
    """Check that a comprehension can run before its statement, and rename the variables that it would overwrite."""
    subject, statement = composer.subject, composer.subject.statement(comprehension)
    around = subject.ancestors(comprehension)
    lazy = (cst.IfExp, cst.BooleanOperation, cst.BaseComp, cst.Lambda)
    is_eager = type(comprehension) is cst.ListComp or type(around[0]) is cst.Arg
    require(
        is_eager and not any(isinstance(each, lazy) for each in around[: around.index(statement)]), "it runs lazily"
    )
    start = composer.span(comprehension).start
    before = [call for call in evaluation.calls(statement) if composer.span(call).end <= start]
    is_first = all(evaluation.is_pure_call(frame, call) for call in before)
    require(is_first and evaluation.is_ordinary(statement), "other calls in the statement run before the comprehension")
    clauses, clause = [], getattr(comprehension, "for_in", None)
    while clause is not None:
        clauses.append(clause)
        clause = clause.inner_for_in
    outside = set(syntax.walk(clauses[0].iter))
    own, renamed = set(syntax.walk(comprehension)) - outside, dict[cst.CSTNode, str]()
    for name in dict.fromkeys(name for each in clauses for name in syntax.target_names(each.target)):
        others = [each for each in variables.mentions(subject.procedure.node, name) if each not in own]
        is_visible = subject.procedure.is_top_level and variables.is_shared(subject, name)
        if name != "_" and (is_visible or any(not _is_comprehensions_own(subject, each) for each in others)):
            fresh = composer.new_name(f"each_{name}")
            renamed.update({each: fresh for each in variables.mentions(comprehension, name) if each in own})
    return renamed


def _is_comprehensions_own(subject: Subject, mention: cst.BaseExpression) -> bool:
    return isinstance(variables.binding(subject, mention, syntax.dotted(mention) or ""), cst.BaseComp)
