"""What is alive at the peak and never used again: under a name, or in a graph that no backward goes through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from torchlint.profile.causes.idle_groups import Group, Sort, freed_by, idle_groups, is_certain
from torchlint.profile.causes.idle_wording import describe_idle
from torchlint.profile.causes.record import Record
from torchlint.profile.holders.paths import Via
from torchlint.profile.recording.allocation_log import Int64Array
from torchlint.profile.recording.sites import Site
from torchlint.profile.recording.tracker import OLD
from torchlint.profile.results import Cause

_SMALLEST = 1 << 20
_SHARE = 0.15
_ORDINARY_SHARE = 0.3
_LARGE = 1 << 30
"""This much is worth having back on any card."""
_DOUBTFUL_SHARE = 0.05


def find_idle(record: Record, explained: Collection[Site], growing: Int64Array) -> Iterator[tuple[Cause, bool]]:
    """Each cause, and whether it is beyond doubt. `growing` is what the growth of `explained` adds to each moment."""
    groups = idle_groups(record, explained)
    freed = [freed_by(group, record) for group in groups]
    # One peak can hide another of the same height, so a saving is also counted with all other waste gone.
    everything = sum(freed, growing)
    floor = record.replay.peak_without(everything)
    small: dict[object, list[Group]] = defaultdict(list)
    for group, own in zip(groups, freed, strict=True):
        saving = max(record.saving(own), record.replay.peak_without(everything - own) - floor)
        if _matters(group, saving, record):
            yield describe_idle(group, own, saving, record), True
        elif group.sort is Sort.GRAPH:
            small[group.sort].append(group)
        else:
            root = group.largest.path[0]
            small[(group.sort, root.scope) if root.via is Via.LOCAL else id(group)].append(group)
    # Several dead variables of one function, or several graphs, can matter together.
    for parts in small.values():
        holders = {site: holder for part in parts for site, holder in part.holders.items()}
        group = replace(parts[0], holders=holders)
        own = freed_by(group, record)
        saving = record.saving(own)
        if saving >= min(_LARGE // 4, _DOUBTFUL_SHARE * record.replay.peak_bytes):
            yield describe_idle(group, own, saving, record), _matters(group, saving, record)


def _matters(group: Group, saving: int, record: Record) -> bool:
    may_be_data = group.sort is Sort.TENSORS and not any(site.was_loaded for site in group.holders)
    if may_be_data and record.is_host and not is_certain(group, record):
        return False
    # Nearly every training loop has some of these, and they cost little unless an evaluation sets the peak.
    has_just_retired = all(
        record.idle[site].passes_in_use > 2 * max(OLD, record.idle[site].passes) for site in group.holders
    )
    may_retire = group.sort in (Sort.TENSORS, Sort.OPTIMIZER_STATE)
    is_ordinary = group.sort is Sort.OLD_GRADIENTS or (may_retire and has_just_retired)
    return is_worth_freeing(saving, record, _ORDINARY_SHARE if is_ordinary else _SHARE)


def is_worth_freeing(saving: int, record: Record, share: float = _SHARE) -> bool:
    return saving >= max(_SMALLEST, min(_LARGE, share * record.replay.peak_bytes))
