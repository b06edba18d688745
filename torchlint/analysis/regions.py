"""Could a stretch of code run with grad off?"""

from __future__ import annotations

import re

import libcst as cst

from torchlint.analysis import graphs, syntax, traits
from torchlint.analysis.call_graph import Context
from torchlint.analysis.downstream import downstream_of
from torchlint.analysis.facts import Backward, Forward, ModeChange, NeedsGradMode, Source, Trace, UnseenCall
from torchlint.analysis.need import Need, local_need
from torchlint.analysis.subject import Subject
from torchlint.analysis.values import Data, Function, Instance, Layer, Link, Mark, Switch, Value, ValueKind
from torchlint.tables import names

_LOADING = re.compile(r"__(?:getitem|iter|next)__|collate")


def extent_of(subject: Subject, context: Context, node: cst.CSTNode) -> range | None:
    """When `node` ran in this context; None if it did not."""
    if node is subject.procedure.node:
        return context.frame.extent
    if type(node) is cst.SimpleStatementLine:
        node = node.body[0]
    return context.frame.extents.get(node)


def trains(subject: Subject, context: Context, node: cst.CSTNode) -> bool:
    """Whether `node` takes gradients, or makes something that a backward in sight goes through."""
    extent, trace = extent_of(subject, context, node), context.trace
    if extent is None:
        return False
    return _takes_gradients(trace, extent) or _are_trained(_made(context, extent))


def _takes_gradients(trace: Trace, extent: range) -> bool:
    return bool(trace.during(Backward, extent) or trace.during(NeedsGradMode, extent))


def _are_trained(made: list[Data]) -> bool:
    return local_need(downstream_of(made)) is Need.CERTAIN


def _made(context: Context, extent: range) -> list[Data]:
    """The results of operations that may extend a graph."""
    setup = {serial for each in context.trace.setups if each.start in extent for serial in each}
    values = [each for each in context.trace.values_during(extent) if type(each) is Data and each.serial not in setup]
    sources = graphs.upstream(values, graphs.keeps_graph)
    with_graph = downstream_of(filter(_may_have_graph, sources)).reached
    return [value for value in values if value in with_graph and _is_computed(value)]


def needs_grad(subject: Subject, context: Context, node: cst.CSTNode) -> Need:
    extent, trace = extent_of(subject, context, node), context.trace
    if extent is None:
        return Need.NONE
    if _takes_gradients(trace, extent) or _are_trained(made := _made(context, extent)):
        return Need.CERTAIN
    values = trace.values_during(extent)
    if any(type(value) is Switch and value.restores is not None for value in values):
        return Need.POSSIBLE  # Leaving our block would undo that switch.
    if any(change.training for change in trace.during(ModeChange, extent) if change.frame is not context.frame):
        return Need.POSSIBLE
    if any(
        _may_train(context, call, extent) or may_call_backward(subject, call)
        for call in trace.during(UnseenCall, extent)
    ):
        return Need.POSSIBLE
    if _may_train_lazily(context, extent):
        return Need.POSSIBLE
    return subject.needs.of_values(context, made)


def _is_computed(value: Data) -> bool:
    if value.origin is not None:
        return value.origin.source is not Source.INPUT
    is_held = value.operation in ("", "join", "carried", "entry", "cell", "part", "attribute", "argument", "element")
    return value.kind is not ValueKind.PLAIN and not is_held and any(link is not Link.CUT for _, link in value.inputs)


def _may_have_graph(value: Value) -> bool:
    if type(value) is not Data or value.kind is ValueKind.PLAIN:
        return False
    if value.origin is not None or value.has(Mark.PARAMETER) or value.has(Mark.DIFFERENTIATED):
        return True
    return value.operation in ("argument", "attribute") and not _is_only_iterated(value)


def _is_only_iterated(value: Value) -> bool:
    """A loader: batches come without a graph."""
    uses = [target for target, link, _ in value.outputs if link is not Link.CUT]
    return bool(uses) and all(type(target) is Data and target.operation == "element" for target in uses)


def _may_train(context: Context, call: UnseenCall, extent: range) -> bool:
    """Whether unseen code that runs here could take gradients of its own."""
    forwards = context.trace.during(Forward, extent)
    for forward in forwards:
        is_this_call = forward.result is call.result
        if (is_this_call and graphs.is_module(forward)) or (call.serial in forward.extent and not is_this_call):
            return False
    if names.is_training(call.name) or (names.may_differentiate(call.name) and not _takes_only_numbers(call)):
        return True
    involved = [*call.arguments, *([call.receiver] if call.receiver else [])]
    called = {forward.module for forward in forwards if graphs.is_module(forward)}
    is_callback = call.result.call is not None and not call.result.is_loss
    return is_callback or any(
        isinstance(value, (Layer, Instance, Function)) or value.has(Mark.MODULE) or value.identity in called
        for value in involved
    )


def is_on_model(call: UnseenCall) -> bool:
    function = getattr(call.node, "func", None)
    spelt = syntax.last_name(function.value) if type(function) is cst.Attribute else ""
    return call.receiver is not None and (call.receiver.has(Mark.MODULE) or names.is_model(spelt))


def may_call_backward(subject: Subject, call: UnseenCall) -> bool:
    """For an object whose class is not known: whether one of the project's methods by this name takes gradients."""
    if type(call.receiver) is not Data:
        return False
    return any(
        traits.takes_gradients(method.index) for method in subject.subjects.call_graph.resolver.methods_named(call.name)
    )


def _may_train_lazily(context: Context, extent: range) -> bool:
    """Whether a loop here draws on a generator, a dataset or a `collate_fn` that may take gradients."""
    trace = context.trace
    loops = [loop for loop in trace.loops if loop.serial in extent and loop.iterable is not None]
    given = (loop.iterable for loop in loops if loop.iterable and loop.iterable.serial < extent.start)
    if trace.all(Backward) and any(getattr(each, "is_lazy", False) for each in given):
        return True
    files = {context.frame.procedure.file, trace.root.procedure.file} if loops else ()
    return any(_LOADING.search(name) for file in files for name in traits.differentiating(file.index))


def _takes_only_numbers(call: UnseenCall) -> bool:
    return call.name in ("update", "step") and all(not getattr(value, "computed", True) for value in call.arguments)
