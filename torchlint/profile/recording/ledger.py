"""The account of one kind of device."""

from __future__ import annotations

from torchlint.profile.recording.allocation_log import AllocationLog
from torchlint.profile.recording.sites import Allocation, Site

_NEAR = 0.97


class Ledger:
    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.log = AllocationLog()
        self.level = 0
        """The bytes that are alive."""
        self.peak = 0
        self.peak_site: Site | None = None
        self.peak_pass = 0
        self.recent_peak = 0
        """Since an optimizer began its update."""
        self.counted_level = 0
        """The highest level at any census."""
        self.loaded_level = 0
        """The level before the first forward."""

    @property
    def is_near_peak(self) -> bool:
        return self.level >= _NEAR * self.peak

    def add_moment(self, now: int, site: Site, step: int, passes: int) -> bool:
        """Whether it is near the peak."""
        level = self.level
        self.log.add_moment((now, level, site.number, step))
        if level > self.recent_peak:
            self.recent_peak = level
        if level > self.peak:
            self.peak, self.peak_site, self.peak_pass = level, site, passes
        return level >= _NEAR * self.peak

    def release(self, allocation: Allocation, now: int, passes: int) -> None:
        site, size, used = allocation.site, allocation.size, allocation.used
        site.count -= 1
        site.bytes -= size
        self.level -= size
        if used > site.used:
            site.used = used
        if allocation.holder is not None and (idleness := allocation.idleness(passes)) is not None:
            site.idleness = idleness.or_nearer_the_peak(site.idleness)
        self.log.lives.extend((site.number, allocation.role, allocation.born, used + 1, now, size))
