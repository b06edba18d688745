"""Exact bytes from the CUDA caching allocator's statistics."""

from __future__ import annotations

from typing import Any

import torch

from torchlint.verify.child.meter import Reading


class CudaMeter:
    """Reads `requested_bytes`, which unlike `allocated_bytes` is not rounded up, summed over the visible devices."""

    def __init__(self) -> None:
        self._reset_peak = torch.cuda.reset_peak_memory_stats
        self._devices = range(torch.cuda.device_count())
        self._baseline = Reading(0, 0, 0)
        self._peak = 0

    def start(self) -> None:
        self._reset_peaks()
        self._baseline = self._statistics()
        # Scripts that report their own peak reset it, which must not erase ours.
        for module in (torch.cuda, torch.cuda.memory):
            module.reset_peak_memory_stats = self._reset_for_script  # type: ignore[attr-defined]

    def read(self) -> Reading:
        now, base = self._statistics(), self._baseline
        peak, self._peak = max(self._peak, now.peak_bytes), 0
        self._reset_peaks()
        return Reading(
            peak - base.live_bytes, now.live_bytes - base.live_bytes, now.allocated_bytes - base.allocated_bytes
        )

    def stop(self) -> None:
        for module in (torch.cuda, torch.cuda.memory):
            module.reset_peak_memory_stats = self._reset_peak  # type: ignore[attr-defined]

    def _reset_for_script(self, device: Any = None) -> None:
        self._peak = max(self._peak, self._statistics().peak_bytes)
        self._reset_peak(device)

    def _reset_peaks(self) -> None:
        for device in self._devices:
            self._reset_peak(device)

    def _statistics(self) -> Reading:
        devices = [torch.cuda.memory_stats(device) for device in self._devices]
        peak, live, allocated = (
            sum(statistics[f"requested_bytes.all.{name}"] for statistics in devices)
            for name in ("peak", "current", "allocated")
        )
        return Reading(peak, live, allocated)
