"""What there is more of with every step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from torchlint.profile.causes.record import Record, heaviest, places_nearby, places_of
from torchlint.profile.causes.wording import also, graph_of, mechanism, named
from torchlint.profile.holders.census import HeldGraph
from torchlint.profile.holders.holder import Holder
from torchlint.profile.holders.paths import AccessPath, Via, container_of, shape_of
from torchlint.profile.recording.piles import Pile
from torchlint.profile.recording.sites import FEWEST_RISES, Site
from torchlint.profile.results import Cause, Waste
from torchlint.runtime.words import counted, size

_SMALLEST_PILE = 1 << 20
_LARGE_PILE = 64 << 20
_LARGE_BUFFER = 1 << 30
_SHARE = 0.1
_STEPS_AHEAD = 1000
"""How far a leak is followed when the run was cut short."""
_FEWEST_RISES_WITHOUT_A_MODEL = 7


@dataclass
class Growth:
    """The piles that one container holds."""

    piles: dict[Site, Pile] = field(default_factory=dict)
    nodes: tuple[HeldGraph, int] | None = None
    """The largest graph that hung from it, and the nodes that each step added."""
    is_needed: bool = False
    """One backward goes through all of it."""


def find_growth(
    record: Record, graphs: Mapping[AccessPath, list[tuple[int, HeldGraph]]], counted_steps: list[int]
) -> list[Growth]:
    found: dict[object, Growth] = defaultdict(Growth)
    needed: dict[object, Growth] = defaultdict(lambda: Growth(is_needed=True))
    for site in record.sites:
        pile = max(_piles(site, record), key=lambda each: each.bytes, default=None)
        holder = _holder_of(site, pile) if pile else None
        if pile is None or (holder is not None and _will_level_off(site, holder)):
            continue
        key = container_of(shape_of(holder.path)) if holder and holder.path else site.stack.places
        is_saved = site.has_graph if holder is None else holder.is_graph
        is_mostly_unread = record.is_complete and 10 * site.reused < pile.count
        # Hooks that pile up all go on running, which does not make what they keep data.
        is_held_by_mistake = holder is not None and (holder.viewed > 0 or _is_in_many_hooks(holder))
        is_needless = is_mostly_unread or not _is_put_to_work(site, pile) or is_held_by_mistake
        if is_saved and pile.rises_after_backward >= FEWEST_RISES:
            found[key].piles[site] = pile
        elif is_saved and site.backward_age and 2 * site.backward_age >= _span(pile):
            needed[key].piles[site] = pile
        elif is_needless:
            found[key].piles[site] = pile
    for shape, series in graphs.items():
        key = container_of(shape)
        if key not in needed and (nodes := _growing_nodes(series, counted_steps)):
            known = found[key].nodes
            found[key].nodes = nodes if known is None or nodes[1] > known[1] else known
    return [*found.values(), *needed.values()]


def is_data(site: Site) -> bool:
    """Whether its storages were collected and then put to work, as a dataset, a cache or a replay buffer is."""
    piles = (pile for pile in (site.pile, site.largest_pile) if pile and pile.rises >= FEWEST_RISES)
    return any(_is_put_to_work(site, pile) for pile in piles)


def _will_level_off(site: Site, holder: Holder) -> bool:
    """A name such as `capacity` is weaker evidence than a `maxlen`, so there the old items must be in use too."""
    return holder.is_bounded and (site.reused > 0 or not holder.passes(Via.BOUNDED_ATTRIBUTE))


def _is_in_many_hooks(holder: Holder) -> bool:
    return any(step.via is Via.HOOK and following.text == "[*]" for step, following in pairwise(holder.path))


def _holder_of(site: Site, pile: Pile) -> Holder | None:
    """Not one that was seen before there was a pile: no name is better than a wrong one."""
    return site.holder if site.holder and site.holder.bytes > pile.bytes * max(1.5 / pile.rises, 0.1) else None


def _has_never_fallen(site: Site, pile: Pile) -> bool:
    return not site.releases and site.count > pile.count // 4


def _span(pile: Pile) -> int:
    return pile.rose.passes - pile.began.passes


def _is_put_to_work(site: Site, pile: Pile) -> bool:
    return site.served_age > 0 and 2 * site.served_age >= _span(pile)


def _piles(site: Site, record: Record) -> Iterator[Pile]:
    for pile in (site.pile, site.largest_pile):
        if pile is None or pile.has_levelled_off:
            continue
        # With no model at work, a loop is a leak if it is what the program does, and otherwise it is loading.
        is_main_loop = (
            pile.rises >= _FEWEST_RISES_WITHOUT_A_MODEL
            and pile.began.parameter_reads == record.end.parameter_reads
            and 4 * (pile.rose.operators - pile.began.operators) >= record.end.operators
            and not site.in_backward
            and not site.has_weights
        )
        if pile.passes >= FEWEST_RISES or is_main_loop:
            yield pile


def _growing_nodes(series: list[tuple[int, HeldGraph]], counted_steps: list[int]) -> tuple[HeldGraph, int] | None:
    """A run of rises that ends with the program, or with a fall as an epoch ends, but not on a plateau."""
    by_step = dict(series)
    counts = [by_step[step].nodes if step in by_step else 0 for step in counted_steps]
    best, start = None, 0
    for index, (count, following) in enumerate(pairwise([*counts, -1])):
        # A new graph that is larger than the last, as when a layer is unfrozen, has kept nothing.
        if following > count > 0 and by_step[counted_steps[index + 1]].oldest <= by_step[counted_steps[index]].oldest:
            continue
        if index - start >= FEWEST_RISES and following != count:
            steps = counted_steps[index] - counted_steps[start]
            if (per_step := (count - counts[start]) // steps) and (best is None or count > best[0].nodes):
                best = by_step[counted_steps[index]], per_step
        start = index + 1
    return best


def describe_growth(growth: Growth, record: Record) -> tuple[Cause, bool]:
    """The cause, and whether it is beyond doubt."""
    piles = growth.piles
    sizes = {site: max(pile.top_bytes, site.bytes if pile is site.pile else 0) for site, pile in piles.items()}
    curve = record.bytes_of(piles)
    together = list(piles)
    # A function that is called from two places makes two piles, which need not be alive together.
    if sum(sizes.values()) > 1.25 * curve.max() > 0:
        fullest = set(record.replay.at(int(curve.argmax()))["site"].tolist())
        together = [site for site in piles if site.number in fullest]
    total = sum(sizes[site] for site in together)
    found = [_holder_of(site, piles[site]) for site in sorted(piles, key=sizes.__getitem__, reverse=True)]
    holders = list(filter(None, found))
    holder = holders[0] if holders else None
    per_step, unit = _rate([piles[site] for site in together])
    # One round's worth is needed anyway.
    one_round = sum(piles[site].bytes // (piles[site].rises + 1) for site in together)
    is_joined = any(site.operator.joins for site in piles)  # The old whole and the new one are alive together.
    cause = Cause(
        Waste.GROWS,
        heaviest((site.stack.place, weight) for site, weight in sizes.items()),
        named(holder),
        total,
        record.saving((curve - one_round).clip(0, 2 * total if is_joined else total)),
        problem=f"{size(per_step)} more with every {unit}",
        remedy="keep only what you need of it, such as a number from .item(), or clear it once it has been used",
        bytes_per_step=per_step,
        families=("TL5", "TL1", "TL3"),
        places=places_of(piles),
        curve=curve[record.points].tolist(),
    )
    is_graph = holder.is_graph if holder else any(site.has_graph for site in piles)
    # What has been let go of once will be again, so it has no further to grow.
    rate = per_step if any(_has_never_fallen(site, pile) for site, pile in piles.items()) else 0
    if growth.is_needed:
        cause.problem = f"graphs pile up in a loop, {size(per_step)} in each pass, until one backward uses them all"
        cause.remedy = "call backward inside the loop (TL201), or checkpoint what each pass runs (TL202)"
        cause.families = ("TL2",)
        return cause, False
    if is_graph or (growth.nodes and total < _SMALLEST_PILE):
        _describe_graph(cause, growth, holder, record)
        return cause, bool(growth.nodes) or _matters(total, rate, record, smallest=0)
    how, remedy = mechanism(holder)
    rest = [other.path for other in holders if holder and other.path != holder.path and 10 * other.bytes > total]
    cause.problem += how + also(rest, "with")
    if remedy is not None:
        cause.remedy = remedy
    elif holder is not None and holder.path[0].via is Via.LIBRARY:
        cause.remedy = "the library collects these: give it less to keep, or have it reduce them batch by batch"
        cause.places_nearby = places_nearby(piles)
    is_emptied = all(site.releases > 1 and site.reused and not site.operator.joins for site in piles)
    if is_emptied and remedy is None and not growth.nodes and total < _LARGE_BUFFER:
        cause.problem += ", until it is used and emptied"
        return cause, False
    if growth.nodes:
        cause.problem += ", and each keeps its graph"
        cause.families = ("TL1", "TL5", "TL4")
    return cause, bool(growth.nodes) or _matters(total, rate, record, smallest=_SMALLEST_PILE)


def _describe_graph(cause: Cause, growth: Growth, holder: Holder | None, record: Record) -> None:
    stack = holder.graph_stack if holder else None
    cause.families, cause.places_nearby = ("TL1", "TL4", "TL2"), places_nearby(growth.piles)
    is_within_a_step = record.has_updated and all(pile.rose.steps == pile.began.steps for pile in growth.piles.values())
    cause.remedy = "keep its .detach() or .item() instead, or compute it under torch.no_grad()"
    if any(pile.rises_after_backward >= FEWEST_RISES for pile in growth.piles.values()):
        cause.problem += ", in a graph that each backward goes through again"
        cause.remedy = "detach the state that is carried from step to step, and drop retain_graph=True"
    elif growth.nodes and (holder is None or not holder.is_graph or cause.bytes < 1024):
        graph, per_step = growth.nodes
        cause.holder, stack = graph_of(graph.path), graph.stack
        cause.problem = (
            f"{counted(per_step, 'graph node')} more with every step, which take host memory; "
            "backward has freed their tensors"
        )
    elif is_within_a_step and record.is_complete and not growth.nodes:
        cause.kind, cause.families = Waste.UNUSED_GRAPH, ("TL4", "TL1")
        cause.problem += ", saved for a backward that never comes"
        cause.remedy = "run the loop under torch.no_grad()"
    else:
        cause.problem += ", saved for a backward that " + ("never comes" if record.is_complete else "has not come")
        if not record.is_complete and not growth.nodes:
            cause.remedy += "; if one is to come, call it inside the loop (TL201) or checkpoint each pass (TL202)"
    if growth.nodes:
        cause.graph_nodes = growth.nodes[0].nodes
    if stack is not None and stack.places:
        cause.place = stack.place
        cause.places |= frozenset(stack.places)


def _rate(piles: list[Pile]) -> tuple[int, str]:
    """By the script's steps if it grew over several, as it does not within one evaluation."""
    in_steps = any(pile.rose.steps - pile.first_step >= FEWEST_RISES - 1 for pile in piles)
    if in_steps:
        steps = max(pile.rose.steps for pile in piles) - min(pile.first_step for pile in piles)
        return round(sum(pile.bytes - pile.first_bytes for pile in piles) / steps), "step"
    return round(sum((pile.bytes - pile.first_bytes) / (pile.rises - 1) for pile in piles)), "pass of its loop"


def _matters(total: int, per_step: int, record: Record, *, smallest: int) -> bool:
    """Shares suit a job of any size; a leak that is large in itself matters however large the job."""
    reach = total if record.is_complete else total + per_step * _STEPS_AHEAD
    has_size = total >= smallest or (not record.is_complete and per_step >= smallest // 32)
    return has_size and reach >= min(_LARGE_PILE, _SHARE * record.replay.peak_bytes)
