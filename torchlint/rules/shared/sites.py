"""The calls in a function under which forward passes run, and what could make turning grad off there wrong."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import libcst as cst

from torchlint.analysis import graphs, regions
from torchlint.analysis.call_graph import Context
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.downstream import Downstream, backpropagated, downstream_of
from torchlint.analysis.facts import (
    Backward,
    Forward,
    Frame,
    GraphOrigin,
    Guard,
    IdleSwitch,
    Loop,
    ModeChange,
    NeedsGradMode,
    Source,
    UnseenCall,
    Usage,
)
from torchlint.analysis.gradient_takers import ClassName, name_of
from torchlint.analysis.subject import Subject, direct_facts, facts
from torchlint.analysis.values import Data, Grad, Instance, Layer, Link, Mark, Value, ValueKind
from torchlint.project.lazy import cached_property
from torchlint.tables import names


@dataclass
class PassSite:
    """A call in one activation, and the forward passes that ran under it."""

    context: Context
    node: cst.CSTNode
    forwards: list[Forward]
    extent: range
    # A backward seems to reach it, but only through what the model keeps on itself.
    overlooks_state: bool = False

    def __post_init__(self) -> None:
        self.origins = self.context.trace.during(GraphOrigin, self.extent)
        self.builds = [origin for origin in self.origins if _builds(origin)]

    @cached_property
    def downstream(self) -> Downstream:
        return downstream_of(origin.value for origin in self.origins)

    @property
    def is_trained(self) -> bool:
        """Whether a backward goes through it. Unlike `downstream`, this costs nothing for each further site."""
        if "downstream" in vars(self):
            return bool(self.downstream.backwards)
        return any(origin.value in backpropagated(self.context.trace) for origin in self.origins)

    def trust_module_state(self) -> None:
        """An evaluation comes between training steps. What a model keeps on itself does not take its graph there."""
        backwards, results = self.downstream.backwards, [each.result for each in self.forwards if each.result]
        if backwards and all(each.serial < self.context.frame.serial for each in backwards):
            outward = downstream_of(leaf for result in results for leaf in (result, *graphs.leaves(result)))
            has_hooks = any(type(each) is Data and each.operation == "activation" for each in self.downstream.reached)
            if not outward.backwards and not has_hooks:
                self.downstream, outward.is_doubtful, self.overlooks_state = outward, True, True

    @cached_property
    def building(self) -> list[Forward]:
        """The passes that build its graph, and not those of frozen models beside them."""
        own = [each for each in self.forwards if any(origin.serial in each.extent for origin in self.builds)]
        return own or self.forwards

    @property
    def is_direct(self) -> bool:
        return self.forwards[0].frame is self.context.frame

    @property
    def is_returned(self) -> bool:
        return self.context.frame in self.downstream.returned_from


def _builds(origin: GraphOrigin) -> bool:
    forward = origin.forward
    while forward is not None and forward.outer is not None:
        forward = forward.outer
    is_ruled_out = forward is not None and forward.in_eval and any(map(_requires_training, forward.guards))
    return origin.grad is Grad.ON and bool(graphs.starts_graph(origin)) and not is_ruled_out


def _requires_training(guard: Guard) -> bool:
    return guard.holds and type(guard.test) is cst.Attribute and guard.test.attr.value == "training"


def sites_of(context: Context) -> dict[cst.CSTNode, PassSite]:
    frame, found = context.frame, dict[cst.CSTNode, PassSite]()
    for forward in facts(context, Forward):
        is_outermost = forward.outer is None or forward.outer.serial < frame.serial
        if not is_outermost or not graphs.is_module(forward):
            continue
        helper = next((inner for inner in forward.frame.stack() if inner.caller is frame), None)
        node = forward.site_in(frame)
        if type(node) is not cst.Call or (
            helper and any(_is_handed_on(inner, frame) for inner in forward.frame.stack())
        ):
            continue
        extent = helper.extent if helper else forward.extent
        earlier = found.get(node)
        if earlier is not None and (helper is None or extent != earlier.extent):
            found[node] = PassSite(
                context, node, [*earlier.forwards, forward], range(earlier.extent.start, extent.stop)
            )
        elif earlier is not None:
            earlier.forwards.append(forward)
        else:
            found[node] = PassSite(context, node, [forward], extent)
    follows_training = any(each.serial < frame.serial for each in context.trace.all(Backward)[:1])
    if follows_training and (calls_eval(context) or names.is_inference(frame.procedure.name)):
        for site in found.values():
            site.trust_module_state()
    return found


def _is_handed_on(inner: Frame, frame: Frame) -> bool:
    return inner.is_speculative and inner.serial > frame.serial


def evaluating_loop(context: Context, around: Iterable[Loop]) -> cst.CSTNode | None:
    """Of the function's own among these loops, the outermost that does not train, or else the innermost."""
    loops = [loop for loop in around if loop.frame is context.frame and loop.node]
    evaluating = (loop for loop in loops if not context.trace.during(Backward, loop.extent))
    return next(evaluating, loops[-1]).node if loops else None


def calls_eval(context: Context) -> bool:
    return any(change.training is False for change in direct_facts(context, ModeChange))


def has_grad_off(site: PassSite) -> bool:
    forwards = site.context.trace.during(Forward, site.extent)
    is_off = any(forward.grad is not Grad.ON or forward.is_frozen for forward in forwards)
    is_weightless = all(type(forward.module) is Layer for forward in site.forwards)
    return site.context.may_have_grad_off or (not site.builds and (is_off or is_weightless))


def takes_gradients(site: PassSite) -> bool:
    trace = site.context.trace
    if trace.during(Backward, site.extent) or bool(trace.all(NeedsGradMode)):
        return True
    inputs = graphs.upstream((value for each in site.forwards for value in each.inputs), graphs.keeps_graph)
    is_asked = any(value.has(Mark.DIFFERENTIATED) for value in inputs)
    return is_asked and not site.downstream.backwards


def may_differentiate_inside(subject: Subject, site: PassSite) -> bool:
    """Whether the model may be, or hold, one of the project's that take gradients themselves, as for forces."""
    calls = site.context.trace.during(UnseenCall, site.extent)
    if any(regions.is_on_model(call) and regions.may_call_backward(subject, call) for call in calls):
        return True
    if any(type(forward.module) is Data and _is_asked_for_forces(forward) for forward in site.forwards):
        return True
    models = differentiating_models(subject, site)
    if not models:
        return False
    if not any(type(forward.module) is Data for forward in site.forwards):
        known = (each.module for each in site.context.trace.during(Forward, site.extent))
        classes = [cls for module in known if type(module) is Instance for cls in module.lineage.classes]
        if not subject.subjects.gradient_takers.models.isdisjoint(
            name_of(cls) for cls in classes if cls is not subject.procedure.owner
        ):
            return True
    are_common = 0 < len(subject.subjects.call_graph.resolver.methods_named("forward")) <= 2 * len(models)
    return are_common or any(map(names.is_force, subject.procedure.index.names | _keys(subject.procedure)))


def _is_asked_for_forces(forward: Forward) -> bool:
    """Forces are the gradient of an energy: `model(batch, compute_stress=True)`, or `model(batch)["forces"]`."""
    keywords = (arg.keyword.value for arg in getattr(forward.node, "args", ()) if arg.keyword)
    return any(names.is_force(str(word)) for word in (*keywords, *getattr(forward.result, "parts", ())))


def _keys(procedure: Procedure) -> set[str]:
    return set(filter(str.isidentifier, procedure.index.strings))


def differentiating_models(subject: Subject, site: PassSite) -> list[ClassName]:
    """The project's gradient-taking models, if a part of this pass was not followed and may be one of them."""
    is_unknown = any(map(_is_unfollowed, site.context.trace.during(Forward, site.extent)))
    forwards = subject.subjects.gradient_takers.forwards if is_unknown else []
    return [cls for cls in forwards if cls != name_of(subject.procedure.owner)]


def _is_unfollowed(forward: Forward) -> bool:
    if type(forward.module) is Instance:
        return not forward.summary and not any(frame.serial in forward.extent for frame in forward.frame.children)
    return type(forward.module) is Data or (type(forward.module) is Layer and not forward.module.name)


def may_train_on_state(site: PassSite) -> bool:
    """Whether the step's loss takes something off the module itself, as an auxiliary loss that the pass left there."""
    trace, first = site.context.trace, site.forwards[0]
    later = [each for each in trace.all(Backward) if each.serial > first.serial and first.loops[-1] in each.loops]
    if not later or first.in_eval:
        return False
    roots = (root for backward in later for root in backward.roots)
    sources = graphs.upstream(roots, lambda source, link: link is not Link.CUT and not source.has(Mark.PARAMETER))
    modules, passes = {each.module for each in site.forwards}, [each.extent for each in trace.all(Forward)]
    return any(
        not modules.isdisjoint(source.ancestry()) and not any(source.serial in extent for extent in passes)
        for source in sources
        if type(source) is not Data or source.kind is ValueKind.UNKNOWN
    )


def runs_without_graph(site: PassSite) -> bool:
    """`.numpy()` on the output would fail if it had a graph, so something out of sight has turned grad off."""
    root = site.context.trace.root.procedure
    is_guess = any(map(_may_lack_weights, site.forwards)) or root.file.index.has("set_grad_enabled")
    seen = (value for value in site.downstream.reached if not _is_unseen(value))
    converted = (value for value in seen if any(use.usage is Usage.NUMPY for use in value.uses))
    sources = graphs.upstream(converted, lambda source, link: link is not Link.CUT and not _is_unseen(source))
    return (is_guess or not root.is_top_level) and any(origin.value in sources for origin in site.builds)


def _may_lack_weights(forward: Forward) -> bool:
    module = forward.module
    return type(module) is Data or (type(module) is Instance and not module.lineage.has_only_torch_bases)


def _is_unseen(value: Value) -> bool:
    """Code out of sight made it, and may have detached it."""
    is_opaque = type(value) is Data and value.operation in ("call", "method", "helper", "narrowed", "cut")
    return value.has(Mark.DETACHED) or (is_opaque and getattr(value, "origin", None) is None)


def is_blind(backward: Backward) -> bool:
    origins = (origin for root in backward.roots for origin in graphs.graph_of(root).origins)
    return all(origin.source is Source.BACKPROPAGATED for origin in origins)


def may_train_on_weights(site: PassSite) -> bool:
    """`weight_norm` and its like compute `weight` in each pass, and a penalty on it then uses that pass's graph."""
    procedure, later = site.context.frame.procedure, range(site.extent.stop, site.context.trace.clock + 1)
    if not procedure.index.mentions("weight") or not site.context.trace.during(Backward, later):
        return False
    modules = (each.module for each in site.forwards)
    files = {procedure.file, *(cls.file for each in modules if type(each) is Instance for cls in each.lineage.classes)}
    return any(file.index.mentions("weight_norm", "spectral_norm") or file.index.has("prune") for file in files)


def obstacle(everywhere: list[PassSite]) -> str:
    """Why turning grad off here could change the results."""
    for site in everywhere:
        trace = site.context.trace
        if any(forward.masked for forward in trace.during(Forward, site.extent)):
            return "without grad a masked `nn.TransformerEncoder` takes a fast path whose results can differ"
        for forward in site.forwards:
            shares_cache = (each for each in trace.all(Forward) if each.autocast and each.autocast is forward.autocast)
            if any(each.module is forward.module and each.serial not in site.extent for each in shares_cache):
                return "the same module runs again in this block, whose cached weights could lose their grad"
    return ""


def input_sources(site: PassSite) -> set[Value]:
    """All that the site's inputs were made from, with or without a graph."""
    return graphs.upstream((value for each in site.forwards for value in each.inputs), graphs.any_link)


def has_failed_switch(subject: Subject, site: PassSite) -> bool:
    """Whether the author tried to turn grad off here, which is TL402's or TL403's to report."""
    is_volatile = subject.procedure.file.index.has("volatile") and any(
        value.has(Mark.VOLATILE) for value in input_sources(site)
    )
    return is_volatile or (not subject.procedure.is_top_level and bool(direct_facts(site.context, IdleSwitch)))
