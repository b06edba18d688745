"""The storages that were alive after their last use, grouped by the one change that would free them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto

from torchlint.profile.causes.growth import is_data
from torchlint.profile.causes.record import Record
from torchlint.profile.holders.holder import Holder
from torchlint.profile.holders.paths import AccessPath, Via, container_of, shape_of, unify
from torchlint.profile.recording.allocation_log import Int64Array
from torchlint.profile.recording.sites import Site
from torchlint.profile.recording.tracker import OLD


class Sort(Enum):
    GRAPH = auto()
    WEIGHTS = auto()
    UNREAD_GRADIENTS = auto()
    OLD_GRADIENTS = auto()
    OPTIMIZER_STATE = auto()
    TENSORS = auto()


@dataclass
class Group:
    sort: Sort
    holders: dict[Site, Holder] = field(default_factory=dict)
    saved_for_them: list[Site] = field(default_factory=list)
    """The activations that only unread gradients need."""

    @property
    def largest(self) -> Holder:
        return max(self.holders.values(), key=lambda holder: (holder.is_users, holder.bytes))


def idle_groups(record: Record, explained: Collection[Site]) -> list[Group]:
    groups: dict[object, Group] = {}
    for site, idleness in record.idle.items():
        holder = idleness.holder
        sort = None if site in explained else _sort_of(site, holder, record)
        if sort is None:
            continue
        if sort is Sort.GRAPH:
            key: object = site.stack.call[:-1]
        else:
            key = container_of(shape_of(holder.path)) if sort is Sort.TENSORS else holder.path[0]
        groups.setdefault((sort, key), Group(sort)).holders[site] = holder
    for group in groups.values():
        if group.sort is Sort.UNREAD_GRADIENTS:
            weights = _weights_under(unify(holder.path for holder in group.holders.values()), record)
            numbers = {site.number for site in weights}
            group.saved_for_them = [
                site
                for site in record.sites
                if (saver := site.peak_holder) and saver.is_graph and saver.only_for and saver.only_for <= numbers
            ]
    return [group for group in groups.values() if group.sort is not Sort.WEIGHTS or _is_unused_model(group, record)]


def _sort_of(site: Site, holder: Holder, record: Record) -> Sort | None:
    """None for what the user cannot free, or what may be read where no operator shows it."""
    is_weight = holder.passes(Via.WEIGHT)
    if holder.is_graph or (holder.is_saved and not is_weight and site.has_graph):
        return Sort.GRAPH
    # For the length of one call, its caller may well hold an argument too.
    is_bare_argument = len(holder.path) == 1 and holder.path[0].via is Via.ARGUMENT and record.idle[site].passes < OLD
    if holder.is_bounded and site.reused:
        return None
    if not holder.is_users or is_bare_argument or holder.passes(Via.NUMPY):
        return None
    if (site.is_shared and not is_weight) or any(
        step.via is Via.DATASET for path in (holder.path, *holder.others) for step in path
    ):
        return None
    if holder.passes(Via.GRADIENT):
        is_unread = is_weight and not site.was_read and record.has_updated
        return Sort.UNREAD_GRADIENTS if is_unread else Sort.OLD_GRADIENTS
    if holder.passes(Via.OPTIMIZER_STATE):
        return Sort.OPTIMIZER_STATE
    if is_weight:
        return Sort.WEIGHTS
    if len(holder.path) == 1 and record.is_operand(site):
        return None
    # Some of a dataset or a replay buffer is always waiting its turn, for as long as the rest is drawn on.
    is_drawn_on = not record.is_complete or 3 * record.last_uses[site] > 2 * record.end.operators
    return None if is_drawn_on and is_data(site) else Sort.TENSORS


def _weights_under(path: AccessPath, record: Record) -> list[Site]:
    prefix = container_of(path[:-2] if path and path[-1].via is Via.GRADIENT else path)
    return [
        site
        for site in record.sites
        if (holder := site.peak_holder)
        and holder.path[: len(prefix)] == prefix
        and holder.passes(Via.WEIGHT)
        and not holder.passes(Via.GRADIENT)
    ]


def _is_unused_model(group: Group, record: Record) -> bool:
    """In a model's last forward its first layers are never used again either, but that is no waste."""
    if record.idle[max(group.holders, key=lambda site: group.holders[site].bytes)].passes >= OLD:
        return True
    model = _weights_under(group.largest.path[:1], record)
    return bool(record.bytes_of(model, "idle")[record.moment] >= record.bytes_of(model)[record.moment])


def freed_by(group: Group, record: Record) -> Int64Array:
    if group.sort is Sort.UNREAD_GRADIENTS:
        stacks = {site.stack for site in group.saved_for_them}
        backward = (site for site in record.sites if site.in_backward and site.stack in stacks)
        return record.bytes_of([*group.holders, *group.saved_for_them, *backward])
    return record.bytes_of(group.holders, "idle")


def is_certain(group: Group, record: Record) -> bool:
    """False if the run was cut short before any was released, so that a use may have been to come."""
    return record.is_complete or any(site.idleness for site in group.holders)
