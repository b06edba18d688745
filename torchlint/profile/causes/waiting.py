"""What is alive at the peak, and is not needed until much later."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from torchlint.profile.causes.growth import is_data
from torchlint.profile.causes.idle import is_worth_freeing
from torchlint.profile.causes.record import Record, heaviest, places_of
from torchlint.profile.holders.paths import AccessPath, Via, container_of, unify, written
from torchlint.profile.recording.sites import Site, Wait
from torchlint.profile.results import Cause, Waste


def find_waiting(record: Record) -> Iterator[Cause]:
    groups: dict[AccessPath, dict[Site, Wait]] = defaultdict(dict)
    for site in record.sites:
        wait = site.wait
        if wait is None or 2 * (wait.until - wait.since) < record.end.operators or is_data(site):
            continue
        if wait.holder.is_users and not wait.holder.is_graph and not wait.holder.passes(Via.DATASET):
            path = wait.holder.path
            groups[path[:1] if wait.holder.passes(Via.WEIGHT) else container_of(path)][site] = wait
    times = record.replay.moments["time"]
    for waits in groups.values():
        freed = np.sum([wait.bytes * ((wait.since < times) & (times < wait.until)) for wait in waits.values()], axis=0)
        if not is_worth_freeing(saving := record.saving(freed), record):
            continue
        share = min(wait.until - wait.since for wait in waits.values()) / record.end.operators
        yield Cause(
            Waste.IDLE,
            heaviest((site.stack.place, wait.bytes) for site, wait in waits.items()),
            written(unify(wait.holder.path for wait in waits.values())),
            int(freed.max()),
            saving,
            problem=f"alive at the peak, and unused for {share:.0%} of the run",
            remedy="make or load it when it is needed, or keep it on the host until then",
            families=("TL502", "TL504"),
            places=places_of(waits),
            curve=freed[record.points].tolist(),
        )
