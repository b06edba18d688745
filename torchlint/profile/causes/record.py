"""One device's record as it stands when the run ends."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from torchlint.profile.recording.allocation_log import Int64Array, Replay, highest_of_stretches
from torchlint.profile.recording.ledger import Ledger
from torchlint.profile.recording.sites import Allocation, Site
from torchlint.profile.recording.tracker import OLD, Tracker
from torchlint.profile.results import FailedAllocation, Place


class Record:
    """It changes nothing in the tracker, which may go on."""

    def __init__(
        self, tracker: Tracker, ledger: Ledger, *, is_host: bool, is_complete: bool, request: FailedAllocation | None
    ) -> None:
        self.end = tracker.time
        self.has_updated = tracker.has_updated
        self.sites = ledger.sites
        self.is_host = is_host
        """The host is where data is meant to wait."""
        self.is_complete = is_complete
        self.idle = {site: site.idleness for site in self.sites if site.idleness}
        self.request = request
        self.alive = alive = [allocation for allocation in tracker.alive.values() if allocation.site.ledger is ledger]
        self.last_uses = {site: site.used for site in self.sites}
        for each in alive:
            self.last_uses[each.site] = max(self.last_uses[each.site], each.used)
        unused = set(map(id, alive if is_complete else self._presumed_unused(alive, tracker)))
        lives, died = [], tracker.now + 2
        for each in alive:
            is_unused = id(each) in unused
            if is_unused and (idleness := each.idleness(tracker.passes)) is not None:
                self.idle[each.site] = idleness.or_nearer_the_peak(self.idle.get(each.site))
            lives.append(
                (each.site.number, each.role, each.born, each.used + 1 if is_unused else died, died, each.size)
            )
        self.replay = Replay(ledger.log, lives)
        self.moment = len(self.replay.levels) - 1 if request else self.replay.peak
        """The one that the report describes."""
        self.points = highest_of_stretches(self.replay.moments)

    def _presumed_unused(self, alive: list[Allocation], tracker: Tracker) -> list[Allocation]:
        """In a run that was cut short: those like them went unused, or the last few steps used none of their kind."""
        ends = tracker.step_ends
        recently = ends[0] if len(ends) == ends.maxlen else 0
        in_use = {site for site, used in self.last_uses.items() if used > recently}
        return [
            each
            for each in alive
            if each.site in self.idle or (each.site not in in_use and tracker.passes - each.used_pass >= OLD)
        ]

    def bytes_of(self, sites: Iterable[Site], since: str = "born") -> Int64Array:
        return self.replay.bytes_of(self.replay.of_sites(site.number for site in sites), since)

    def is_operand(self, site: Site) -> bool:
        """Whether the statement that runs at the described moment has read all of it, so that no `del` fits between."""
        moments = self.replay.moments[: self.moment + 1]
        lives = self.replay.at(self.moment)
        lives = lives[(lives["site"] == site.number) & (lives["idle"] <= moments["time"][-1])]
        if not len(lives) or (lives["idle"] <= lives["born"] + 1).any():
            return False
        read = lives["idle"].min() - 1
        since = moments[moments["time"] >= read]
        makers = [self.sites[number] for number in set(since["site"].tolist())]
        is_one_statement = len({each.stack.places for each in makers}) == 1
        return since["time"][0] == read and is_one_statement and not any(each.in_backward for each in makers)

    def saving(self, freed: Int64Array) -> int:
        return self.replay.peak_bytes - self.replay.peak_without(freed)


def places_of(sites: Iterable[Site]) -> frozenset[Place]:
    return frozenset(place for site in sites for place in site.stack.places)


def places_nearby(sites: Iterable[Site]) -> frozenset[Place]:
    return frozenset(place for stack in {site.stack for site in sites} for place in stack.places_nearby())


def heaviest(weighted: Iterable[tuple[Place | None, int]]) -> Place | None:
    weights: Counter[Place | None] = Counter()
    for place, weight in weighted:
        weights[place] += weight
    return max(weights, key=weights.__getitem__, default=None)
