"""Finds the calls in a function whose graphs nobody needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import libcst as cst

from torchlint.analysis import graphs, syntax
from torchlint.analysis.facts import (
    Backward,
    Forward,
    Frame,
    Guard,
    IdleSwitch,
    Loop,
    ModeChange,
    NeedsGradMode,
    OptimizerCall,
    Origin,
    Source,
    Store,
    Usage,
)
from torchlint.analysis.fates import Fate, backpropagated, fate_of, with_entries
from torchlint.analysis.graphs import Certainty
from torchlint.analysis.need import Need, local_need
from torchlint.analysis.program import Context
from torchlint.analysis.tables import names
from torchlint.analysis.unit import Unit, direct_facts, facts
from torchlint.analysis.values import Data, Grad, Instance, Layer, Link, Mark, Value


@dataclass
class Site:
    """A call in one activation, and the forward passes that ran under it."""

    context: Context
    node: cst.CSTNode
    forwards: list[Forward]
    extent: range

    def __post_init__(self) -> None:
        self.origins = self.context.trace.during(Origin, self.extent)
        self.builds = [origin for origin in self.origins if origin.grad is Grad.ON and graphs.starts_graph(origin)]

    @cached_property
    def fate(self) -> Fate:
        return fate_of(origin.value for origin in self.origins)

    @property
    def is_trained(self) -> bool:
        """Whether a backward goes through it. Unlike `fate`, this costs nothing for each further site."""
        if "fate" in vars(self):
            return bool(self.fate.backwards)
        return any(origin.value in backpropagated(self.context.trace) for origin in self.origins)

    def trust_module_state(self) -> None:
        """An evaluation comes between training steps. What a model keeps on itself does not take its graph there."""
        backwards, results = self.fate.backwards, [each.result for each in self.forwards if each.result]
        if backwards and all(each.serial < self.context.frame.serial for each in backwards):
            outward = fate_of(leaf for result in results for leaf in (result, *graphs.leaves(result)))
            has_hooks = any(type(each) is Data and each.operation == "activation" for each in self.fate.reached)
            if not outward.backwards and not has_hooks:
                self.fate, outward.is_doubtful = outward, True

    @property
    def is_direct(self) -> bool:
        return self.forwards[0].frame is self.context.frame

    @property
    def is_returned(self) -> bool:
        return self.context.frame in self.fate.returned_from


@dataclass
class Waste:
    """A call that builds a graph in vain. With a `flag`, it does so only when that is false."""

    site: Site
    need: Need
    is_sure: bool
    flag: Guard | None = None
    obstacle: str = ""
    all_sites: list[Site] = field(default_factory=list)


def sites(context: Context) -> dict[cst.CSTNode, Site]:
    frame, found = context.frame, dict[cst.CSTNode, Site]()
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
            found[node] = Site(context, node, [*earlier.forwards, forward], range(earlier.extent.start, extent.stop))
        elif earlier is not None:
            earlier.forwards.append(forward)
        else:
            found[node] = Site(context, node, [forward], extent)
    follows_training = any(each.serial < frame.serial for each in context.trace.all(Backward)[:1])
    if follows_training and (_calls_eval(context) or names.is_inference(frame.code.name)):
        for site in found.values():
            site.trust_module_state()
    return found


def _is_handed_on(inner: Frame, frame: Frame) -> bool:
    return inner.is_speculative and inner.serial > frame.serial


def wasted(unit: Unit) -> list[Waste]:
    return unit.once(_wasted, [])


def _wasted(unit: Unit) -> list[Waste]:
    if unit.code.file.is_test:
        return []
    alone = [sites(context) for context in unit.alone]
    if not _may_waste(unit, alone):
        return []
    nearby = [site for context in unit.nearby for site in sites(context).values()]
    nodes = dict.fromkeys(site.node for site in nearby if _is_suspect(unit, site) and not _is_offered(unit, site))
    returned = [site for site in nearby if site.node in nodes and site.is_returned]
    if not nodes or ({site.node for site in returned} == set(nodes) and _serves_a_model(unit, returned)):
        return []
    everywhere = [sites(context) for context in unit.everywhere]
    verdicts = (_judge(unit, _at(node, alone), _at(node, everywhere)) for node in nodes)
    found = [waste for waste in verdicts if waste is not None and not _is_needed_elsewhere(unit, waste, everywhere)]
    return [waste for waste in found if not _is_reported_inside(unit, waste.site)]


def _is_needed_elsewhere(unit: Unit, waste: Waste, tables: list[dict[cst.CSTNode, Site]]) -> bool:
    """A caller whose model is not known makes no site, and may still train on the result."""
    node = waste.site.node
    enough = Need.CERTAIN if _is_evaluation_loop(unit, waste.site) else Need.LIKELY
    return waste.flag is None and any(
        unit.needs.of_values(context, with_entries(context.frame.values[node]), enough) >= enough
        for context, table in zip(unit.everywhere, tables, strict=True)
        if node not in table and node in context.frame.values
    )


def _serves_a_model(unit: Unit, returned: list[Site]) -> bool:
    """Whether some `forward` returns what these sites make, which spares the search for all the other callers."""
    if any(_is_evaluation_loop(unit, site) for site in returned):
        return False
    nodes = {site.node for site in returned}
    for context in unit.units.program.direct(unit.code):
        if (context.via.context if context.via else context).trace.root.code.name == "forward":
            nodes -= {
                node for node, site in sites(context).items() if unit.needs.of(context, site.fate) > Need.POSSIBLE
            }
        if not nodes:
            return True
    return False


def _is_offered(unit: Unit, site: Site) -> bool:
    """A method such as `predict` that returns its graph to other files, whose callers are the ones to judge."""
    is_uncalled = site.context.frame.caller is None and site.context.via is None
    is_only_named = (
        not _calls_eval(site.context) and not unit.code.is_handler and not any(_held_out_loops(site.context))
    )
    return unit.code.owner is not None and is_uncalled and site.is_returned and is_only_named


def _at(node: cst.CSTNode, tables: list[dict[cst.CSTNode, Site]]) -> list[Site]:
    return [table[node] for table in tables if node in table]


def _may_waste(unit: Unit, alone: list[dict[cst.CSTNode, Site]]) -> bool:
    """Callers can tell what an unknown call is, but they cannot make up a call, nor undo a need that is in sight."""
    if any(_is_suspect(unit, site) for table in alone for site in table.values()):
        return True
    for context in unit.alone:
        own_evidence = _has_own_evidence(unit, context)
        for forward in facts(context, Forward):
            if (
                forward.grad is Grad.ON
                and forward.result
                and not graphs.is_module(forward)
                and _is_given(forward.module)
                and forward.result not in backpropagated(context.trace)
            ):
                fate = fate_of([forward.result])
                is_local = context.frame not in fate.returned_from and Usage.CONSUMED in fate
                if local_need(fate) is not Need.CERTAIN and (own_evidence or is_local):
                    return True
    return False


def _is_given(module: Value) -> bool:
    return any(owner.has(Mark.ARGUMENT) for owner in module.ancestry())


def _is_suspect(unit: Unit, site: Site) -> bool:
    """What can be told without looking at other files."""
    if not site.builds:
        return False
    if site.is_trained:
        return _flag(site) is not None
    if local_need(site.fate) > _tolerated(unit, site) or (
        site.is_returned and not _has_own_evidence(unit, site.context)
    ):
        return False
    return _shows_inference(unit, site)


def _tolerated(unit: Unit, site: Site) -> Need:
    """A function that is named for evaluation, and sets eval mode, hands its outputs to metrics and not to training."""
    context = site.context
    sets_eval = any(change.training is False for change in facts(context, ModeChange))
    is_declared = _is_named_for_inference(unit) and sets_eval and any(each.in_eval for each in site.forwards)
    trains = bool(facts(context, Backward)) or bool(facts(context, OptimizerCall))
    return Need.POSSIBLE if is_declared and not trains else Need.UNLIKELY


def _has_own_evidence(unit: Unit, context: Context) -> bool:
    return _is_named_for_inference(unit) or _calls_eval(context) or any(_held_out_loops(context))


def _held_out_loops(context: Context) -> Iterator[Loop]:
    for loop in context.trace.loops:
        is_own = loop.frame is context.frame and type(loop.node) is cst.For
        if is_own and any(map(names.is_held_out_data, syntax.words(loop.node.iter))):  # type: ignore[union-attr]
            yield loop


def _is_named_for_inference(unit: Unit) -> bool:
    name = unit.code.name
    return (names.is_inference(name) and not names.is_training(name)) or unit.code.is_handler


def _calls_eval(context: Context) -> bool:
    return any(change.training is False for change in direct_facts(context, ModeChange))


def _shows_inference(unit: Unit, site: Site) -> bool:
    fate, context = site.fate, site.context
    in_eval = any(forward.in_eval for forward in site.forwards)
    is_used = not fate.usages.isdisjoint({Usage.CONSUMED, Usage.SHOWN, Usage.PASSED, Usage.KEPT}) or site.is_returned
    is_used = is_used or (in_eval and (Usage.ESCAPED in fate or _is_collected(site)))
    if not is_used or (not in_eval and (_is_half_written(unit, site) or _is_smoke_test(unit, site))):
        return False
    is_evaluation = not unit.code.is_top_level and _has_own_evidence(unit, context)
    if not site.is_direct and not is_evaluation and not _comes_back(site):
        return False  # It all happens in the callee, so that is the place to say so, if anywhere.
    if in_eval or _is_named_for_inference(unit):
        return True
    if not facts(context, Backward) and any(loop in site.forwards[0].loops for loop in _held_out_loops(context)):
        return True
    if not fate.ends_as_numbers or Usage.PASSED in fate or context.frame.code.name == "__init__":
        return False
    # The only evidence is that the results end as numbers, so the graph has to be worth the line.
    forwards = [origin.forward for origin in site.builds if origin.forward is not None]
    is_named = any(graphs.is_module(each) is Certainty.SURE or names.is_model(each.name) for each in site.forwards)
    is_recurrent = any(each.module.name.endswith("Cell") for each in forwards if type(each.module) is Layer)
    return is_named and (len(forwards) > 1 or is_recurrent or not all(map(graphs.is_single_layer, forwards)))


def _is_collected(site: Site) -> bool:
    return any(
        len(store.since) < len(store.loops) > 1 and store.stored in site.fate.reached
        for store in direct_facts(site.context, Store)
    )


def _comes_back(site: Site) -> bool:
    return any(frame.caller is site.context.frame for frame in site.fate.returned_from)


def _is_smoke_test(unit: Unit, site: Site) -> bool:
    """A model's own file tries it out under `__main__`, untrained."""
    file, module = unit.code.file, site.forwards[0].module
    is_own_model = type(module) is Instance and module.lineage.classes[0].file is file
    is_guarded = any("__name__" in syntax.words(guard.test, (cst.IndentedBlock,)) for guard in site.forwards[0].guards)
    is_trained = "backward(" in file.text or re.search(r"load_state_dict|\.load\(|from_pretrained", file.top.text)
    return is_own_model and is_guarded and not is_trained


def _is_half_written(unit: Unit, site: Site) -> bool:
    """A training loop whose backward is not there yet."""
    context = site.context
    if facts(context, Backward):
        return _is_dropped_loss(site)
    is_optimised = any(forward.module.has(Mark.OPTIMIZED) for forward in site.forwards)
    is_untrained = is_optimised and "backward" not in unit.code.file.text and not _is_named_for_inference(unit)
    return bool(facts(context, OptimizerCall)) or names.is_training(unit.code.name) or is_untrained


def _is_dropped_loss(site: Site) -> bool:
    """A loss that is computed ahead of the optimizer's step and left out of the backward was meant to be in it."""
    forward, values = site.forwards[0], site.context.frame.values
    steps = (call for call in facts(site.context, OptimizerCall) if call.name == "step")
    if not any(step.serial > forward.serial and step.loops == forward.loops for step in steps):
        return False
    return any(
        type(node) is cst.Assign
        and names.is_loss(syntax.last_name(node.targets[0].target))
        and values.get(node.value) in site.fate.reached
        for node in site.context.frame.extents
    )


def _flag(site: Site) -> Guard | None:
    """The condition under which a function that also evaluates is training."""
    context, forward = site.context, site.forwards[0]
    is_conditional = any(len(each.guards) > len(context.frame.guards) for each in context.trace.all(Backward))
    if not is_conditional or not direct_facts(context, ModeChange) or site.is_returned or not site.fate.backwards:
        return None
    for guard in site.fate.backwards[0].guards[len(context.frame.guards) :]:
        guards_all = all(any(_same(guard, other) for other in each.guards) for each in site.fate.backwards)
        if guards_all and not any(syntax.same(guard.test, other.test) for other in forward.guards):
            for change in direct_facts(context, ModeChange):
                is_passed = change.flag is not None and guard.holds and syntax.same(change.flag, guard.test)
                is_opposite = any(_same(Guard(guard.test, not guard.holds), other) for other in change.guards)
                if change.serial < forward.serial and (is_passed or (change.training is False and is_opposite)):
                    return guard
    return None


def _same(left: Guard, right: Guard) -> bool:
    return left.holds == right.holds and syntax.same(left.test, right.test)


def _judge(unit: Unit, alone: list[Site], everywhere: list[Site]) -> Waste | None:
    if any(map(_takes_gradients, (*alone, *everywhere))):
        return None
    showing = [site for site in everywhere if site.context.shows_waste and site.builds]
    flag = next(filter(None, map(_flag, alone)), None)
    if flag is not None:
        showing = [site for site in showing if not site.fate.backwards or _flag(site)]
        is_clear = all(Usage.ESCAPED not in site.fate and not site.fate.keepers for site in alone)
        return Waste(showing[0], Need.CERTAIN, False, flag, obstacle(everywhere)) if showing and is_clear else None
    if any(local_need(site.fate) is Need.CERTAIN for site in alone):
        return None
    in_sight = [site for site in everywhere if not site.context.is_hypothetical]
    is_seen_to = any(_has_grad_off(site) for site in in_sight)
    if in_sight and not showing and not is_seen_to:
        showing = [
            site for site in alone if site.builds
        ]  # The callers' models are built in ways that were not followed.
    showing = [site for site in showing if _is_suspect(unit, site) and not _runs_without_graph(site)]
    showing = [site for site in showing if not _is_left_to_caller(unit, site)]
    if is_seen_to:
        # Some caller sees to the grad mode, so only a caller that surely does not is worth a finding.
        showing = [site for site in showing if _is_sure_caller(site.context)]
    if not showing or _is_callback(unit, showing) or all(map(_may_feed_blind_backward, showing)):
        return None
    tolerated = _tolerated(unit, showing[0])
    need = max(_need(unit, site, Need(tolerated + 1)) for site in everywhere)
    if need > tolerated:
        return None
    is_sure = all(
        graphs.is_module(forward) is Certainty.SURE for site in showing for forward in site.forwards
    ) and not any(map(_has_blind_backward, everywhere))
    is_sure = is_sure and not any(_is_other_method(forward) for site in showing for forward in site.forwards)
    return Waste(showing[0], need, is_sure, None, obstacle(everywhere), everywhere)


def _has_grad_off(site: Site) -> bool:
    forwards = site.context.trace.during(Forward, site.extent)
    is_off = any(forward.grad is not Grad.ON or forward.is_frozen for forward in forwards)
    is_weightless = all(type(forward.module) is Layer for forward in site.forwards)
    return site.context.may_have_grad_off or (not site.builds and (is_off or is_weightless))


def _is_left_to_caller(unit: Unit, site: Site) -> bool:
    """A model's `sample` or `predict` returns its graph to an evaluation in another file, which is the place for it."""
    context, caller = site.context, site.context.frame.caller
    if caller is None or caller.code.file is unit.code.file or not site.is_returned or _calls_eval(context):
        return False
    return _calls_eval(replace(context, frame=caller))


def _is_other_method(forward: Forward) -> bool:
    origin = getattr(forward.result, "origin", None)
    return type(forward.module) is Data and origin is not None and origin.is_guess


def _is_sure_caller(context: Context) -> bool:
    if context.via is not None:
        return context.via.is_certain and _is_sure_caller(context.via.context)
    return context.trace.root.code.name != "forward"


def _is_callback(unit: Unit, showing: list[Site]) -> bool:
    """A private function that nothing in sight calls runs in whatever mode its hidden caller sets."""
    roots = [site.context.trace.root.code.name for site in showing if site.context.via is None]
    is_hidden = len(roots) == len(showing) and all(name.startswith("_") and not name.endswith("__") for name in roots)
    return is_hidden and not _has_own_evidence(unit, showing[0].context)


def _need(unit: Unit, site: Site, enough: Need) -> Need:
    context = site.context
    need = unit.needs.of(context, site.fate, enough)
    if Need.UNLIKELY < need < Need.CERTAIN and _is_evaluation_loop(unit, site) and Usage.TRAINED_ON not in site.fate:
        return Need.CERTAIN if unit.needs.of(context, site.fate, Need.CERTAIN) is Need.CERTAIN else Need.UNLIKELY
    return need


def _is_evaluation_loop(unit: Unit, site: Site) -> bool:
    """Named for it, in eval mode, over batches: whoever calls this does not train on what it returns."""
    in_loop = any(loop.frame is site.context.frame and loop.node for loop in site.forwards[0].loops)
    return site.is_returned and in_loop and _is_named_for_inference(unit) and _calls_eval(site.context)


def _takes_gradients(site: Site) -> bool:
    trace = site.context.trace
    if trace.during(Backward, site.extent) or bool(trace.all(NeedsGradMode)):
        return True
    inputs = graphs.upstream((value for each in site.forwards for value in each.inputs), graphs.keeps_graph)
    is_asked = any(value.has(Mark.DIFFERENTIATED) for value in inputs)
    return is_asked and not site.fate.backwards


def _runs_without_graph(site: Site) -> bool:
    """`.numpy()` on the output would fail if it had a graph, so something out of sight has turned grad off."""
    is_guess = any(type(forward.module) is Data for forward in site.forwards) or site.context.trace.root.code.name
    return bool(is_guess) and any(
        use.usage is Usage.NUMPY and graphs.graph_of(value, site.extent.start)
        for value in site.fate.reached
        for use in value.uses
    )


def _may_feed_blind_backward(site: Site) -> bool:
    """In a training step whose loss comes from nowhere in sight, this is probably where it comes from."""
    forward = site.forwards[0]
    is_same_step = any(
        each.loops == forward.loops and each.serial > forward.serial for each in facts(site.context, Backward)
    )
    return is_same_step and not forward.in_eval and _has_blind_backward(site)


def _has_blind_backward(site: Site) -> bool:
    """A later backward whose graph comes from nowhere in sight may come from here, by a way that was not followed."""
    return any(
        all(
            origin.source is Source.BACKPROPAGATED
            for root in backward.roots
            for origin in graphs.graph_of(root).origins
        )
        for backward in facts(site.context, Backward)
    )


def obstacle(everywhere: list[Site]) -> str:
    """Why turning grad off here could change the results."""
    for site in everywhere:
        trace = site.context.trace
        if any(forward.masked for forward in trace.during(Forward, site.extent)):
            return "without grad a masked `nn.TransformerEncoder` takes a fast path whose results can differ"
        for forward in site.forwards:
            shares_cache = (each for each in trace.all(Forward) if each.autocast and each.autocast is forward.autocast)
            if any(each.module is forward.module and each.serial not in site.extent for each in shares_cache):
                return "the same module runs again in this autocast block, whose cached weights could lose their grad"
    return ""


def _is_reported_inside(unit: Unit, site: Site) -> bool:
    building = [each for each in site.forwards if any(origin.serial in each.extent for origin in site.builds)]
    return not site.is_direct and any(is_reported(unit, forward, below=site.context.frame) for forward in building)


def is_reported(unit: Unit, forward: Forward, below: Frame | None = None) -> bool:
    """Whether a function on the way to this forward has a finding that stands for it."""
    for frame in forward.frame.stack():
        if frame is below:
            break
        inner = unit.units[frame.code]
        if any(waste.site.node is forward.site_in(frame) for waste in wasted(inner)):
            return True
    return False


def has_failed_switch(unit: Unit, site: Site) -> bool:
    """Whether the author tried to turn grad off here, which is TL402's or TL403's to report."""
    inputs = graphs.upstream((value for each in site.forwards for value in each.inputs), _any_link)
    is_volatile = "volatile" in unit.code.file.text and any(value.has(Mark.VOLATILE) for value in inputs)
    return is_volatile or (not unit.code.is_top_level and bool(direct_facts(site.context, IdleSwitch)))


def _any_link(_source: Value, _link: Link) -> bool:
    return True


def looks_like_training(unit: Unit, context: Context) -> bool:
    """For code that has no backward yet."""
    loops = [loop.node for loop in context.trace.loops if loop.frame is context.frame]
    words = {unit.code.name, *(word for node in loops if type(node) is cst.For for word in syntax.words(node.iter))}
    return bool(facts(context, OptimizerCall)) or any(map(names.is_training, words))
