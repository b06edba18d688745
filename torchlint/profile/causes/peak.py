"""What the peak is made of, and which trade would lower it most."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

import numpy as np

from torchlint.profile.causes.record import Record
from torchlint.profile.causes.wording import named
from torchlint.profile.holders.paths import dominant, written
from torchlint.profile.recording.allocation_log import Int64Array
from torchlint.profile.recording.sites import Site
from torchlint.profile.results import Curve, Lever, Peak, PeakLine, Place, Role

_MOST_LINES = 50
_MOST_MODULES = 3
_BUSIEST_LINES = 3
_OPERATOR_WORDS = {"_to_copy": "a copy"}


def describe_peak(record: Record) -> Peak:
    replay = record.replay
    lives, moment = replay.at(record.moment), replay.moments[record.moment]
    by_line: dict[tuple[Place, str | None], Counter[Site]] = defaultdict(Counter)
    for number, size in zip(lives["site"].tolist(), lives["size"].tolist(), strict=True):
        site = record.sites[number]
        if site.stack.place is not None:
            # One line can run a whole library, whose modules then stand for its lines.
            by_line[site.stack.place, site.stack.within if site.stack.is_in_library else None][site] += size
    lines = [_line(sites) for sites in by_line.values()]
    running = record.sites[moment["site"]]
    return Peak(
        bytes=int(moment["level"]),
        roles={role: int(lives["size"][lives["role"] == role].sum()) for role in Role},
        lines=sorted(lines, key=lambda line: -line.bytes)[:_MOST_LINES],
        place=running.stack.place,
        in_backward=running.in_backward,
        step=int(moment["step"]),
        levers=_levers(record),
    )


def describe_curve(record: Record) -> Curve:
    replay = record.replay
    moments, lives = replay.moments[record.points], replay.lives
    roles = {role: replay.bytes_of(lives[lives["role"] == role])[record.points].tolist() for role in Role}
    return Curve(moments["time"].tolist(), moments["step"].tolist(), roles)


def describe_turnover(record: Record) -> list[PeakLine]:
    allocated: Counter[Place] = Counter()
    for site in record.sites:
        if site.stack.place is not None:
            allocated[site.stack.place] += site.allocated
    return [PeakLine(place, size, None, None) for place, size in allocated.most_common(_BUSIEST_LINES)]


def _line(sites: Counter[Site]) -> PeakLine:
    largest = sites.most_common(1)[0][0]
    assert largest.stack.place is not None
    holder = largest.peak_holder
    name = named(holder)
    if holder is not None and holder.is_graph and not holder.is_users:
        name = "a graph"
    elif holder is not None and not holder.is_users:
        name = None
    elif holder is not None and not holder.is_graph:
        holders = [(site.peak_holder, size) for site, size in sites.most_common()]
        name = written(dominant((each.path, size) for each, size in holders if each and each.is_users))
    modules = dict.fromkeys(site.stack.within for site, size in sites.most_common() if 10 * size >= sites[largest])
    within = ", ".join(list(filter(None, modules))[:_MOST_MODULES]) or None
    operator = _OPERATOR_WORDS.get(largest.operator.name, largest.operator.name) + " in backward" * largest.in_backward
    return PeakLine(largest.stack.place, sites.total(), within, name, "weights" if largest.has_weights else operator)


def _levers(record: Record) -> list[Lever]:
    """Each is replayed as a share of what it acts on, since the peak may then lie elsewhere."""
    replay = record.replay
    lives = replay.lives

    def bytes_of(role: Role, sites: list[Site]) -> Int64Array:
        chosen = replay.of_sites(site.number for site in sites)
        return replay.bytes_of(chosen[chosen["role"] == role])

    everywhere = record.sites
    full = [site for site in everywhere if site.is_full_precision]
    saved = [site for site in everywhere if site.stack.in_module and site.was_in_backward and not site.in_backward]
    alive = replay.at(record.moment)
    pieces = int(((alive["role"] == Role.ACTIVATIONS) & np.isin(alive["site"], [s.number for s in saved])).sum())
    weights = bytes_of(Role.PARAMETERS, full)
    freed = {
        "half the batch": bytes_of(Role.ACTIVATIONS, everywhere) // 2,
        # With n pieces, checkpoints keep the square root of n, and one stretch between two is recomputed.
        "checkpointing": (bytes_of(Role.ACTIVATIONS, saved) * max(0, 1 - 2 / math.sqrt(pieces or 1))).astype(np.int64),
        # Autocast adds a half-size copy of the weights.
        "mixed precision": (bytes_of(Role.ACTIVATIONS, full) - weights).clip(0) // 2,
        "a lighter optimizer (8-bit state)": bytes_of(Role.OPTIMIZER, full) * 3 // 4,
    }
    if any(site.has_graph and not site.is_full_precision and site.operator.is_model_work for site in everywhere):
        del freed["mixed precision"]  # It is on, and what it leaves in full precision has to stay so.
    if not (lives["role"] == Role.GRADIENTS).any():
        freed["16-bit weights"] = (weights + bytes_of(Role.ACTIVATIONS, full)) // 2
    levers = [Lever(name, record.saving(each)) for name, each in freed.items()]
    return sorted((lever for lever in levers if lever.saving > 0), key=lambda lever: -lever.saving)
