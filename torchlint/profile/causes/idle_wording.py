"""A group of idle storages as a cause."""

from __future__ import annotations

from torchlint.profile.causes.idle_groups import Group, Sort, is_certain
from torchlint.profile.causes.record import Record, heaviest, places_nearby, places_of
from torchlint.profile.causes.wording import also, mechanism, named
from torchlint.profile.holders.paths import Via, container_of, dominant, unify, written
from torchlint.profile.recording.allocation_log import Int64Array
from torchlint.profile.results import Cause, Waste


def describe_idle(group: Group, freed: Int64Array, saving: int, record: Record) -> Cause:
    holder = group.largest
    is_sure = is_certain(group, record)
    cause = Cause(
        Waste.IDLE,
        heaviest((site.stack.place, each.bytes) for site, each in group.holders.items()),
        named(holder),
        max(saving, int(freed[record.moment])),
        saving,
        problem="alive at the peak, and " + ("never used again" if is_sure else "not used in the last steps"),
        remedy="",
        families=("TL5", "TL4"),
        places=places_of(group.holders),
        curve=freed[record.points].tolist(),
    )
    if group.sort is Sort.GRAPH:
        _describe_graph(cause, group, record)
    elif group.sort is Sort.TENSORS:
        how, remedy = mechanism(holder)
        rest = [each.path for each in group.holders.values() if container_of(each.path) != container_of(holder.path)]
        cause.problem += how + also(list(holder.others), "also held by") + also(rest, "so are")
        siblings = [each.path for each in group.holders.values() if each.shape == holder.shape]
        cause.holder = written(unify(siblings))
        is_named = len(holder.path) == 1
        deletion = f"`del {cause.holder}` after its last use" if is_named else "drop it after its last use"
        cause.remedy = remedy or f"{deletion}, or do not make it"
        if not is_sure and not remedy:
            cause.remedy += "; if it is needed later, keep it on the host or on disk until then"
    else:
        _describe_model(cause, group)
    return cause


def _describe_graph(cause: Cause, group: Group, record: Record) -> None:
    sites = group.holders
    cause.kind, cause.families = Waste.UNUSED_GRAPH, ("TL4", "TL1")
    cause.places_nearby = places_nearby(sites)
    graphs = [holder for holder in sites.values() if holder.is_graph and holder.is_users]
    cause.holder = named(max(graphs, key=lambda holder: holder.bytes, default=None))
    calls = {site.stack.call for site in sites}
    trained = [site for site in record.sites if site.in_backward]
    total = sum(holder.bytes for holder in sites.values())
    if 2 * sum(holder.bytes for site, holder in sites.items() if record.idle[site].was_in_backward) > total:
        cause.kind, cause.families = Waste.IDLE, ("TL1",)
        cause.problem = "activations that a graph still holds after its last backward"
        cause.remedy = "drop retain_graph=True from the last backward, or delete what holds the graph"
    elif 2 * sum(holder.bytes for site, holder in sites.items() if not site.was_in_backward) > total and any(
        site.stack.in_module and site.stack.call in calls for site in trained
    ):
        cause.problem = "activations saved by a part of the forward that backward never goes through"
        cause.remedy = "compute that part under torch.no_grad(), or from detached inputs"
    else:
        cause.place = heaviest((site.stack.call_place, each.bytes) for site, each in sites.items())
        cause.problem = "activations saved for a backward that never comes"
        cause.remedy = "run it under torch.no_grad()"


def _describe_model(cause: Cause, group: Group) -> None:
    holders = group.holders.values()
    common = dominant((holder.path, holder.bytes) for holder in holders)
    if len(holders) == 1 and not any(step.text == "[*]" for step in group.largest.path):
        common = group.largest.path
    is_short = group.largest.passes(Via.GRADIENT) and common[-1].via is not Via.GRADIENT
    cause.holder = written(common) + ".*.grad" * is_short
    if group.sort is Sort.WEIGHTS:
        cause.problem = f"weights that are {cause.problem}"
        cause.remedy = "delete them after their last use, or move them off the device"
    elif group.sort is Sort.UNREAD_GRADIENTS:
        cause.problem = "gradients that no optimizer reads"
        if group.saved_for_them:
            cause.problem += ", and the activations saved for them"
        cause.remedy = "freeze these weights with requires_grad_(False)"
        cause.families = ("TL404", "TL4")
    elif group.sort is Sort.OLD_GRADIENTS:
        cause.problem = "the gradients of an earlier step, still alive at the peak"
        cause.remedy = "call zero_grad() straight after the optimizer's step"
        cause.families = ()
    else:
        cause.problem = f"optimizer state that is {cause.problem}"
        cause.remedy = "delete the optimizer when training is over"
        cause.families = ()
