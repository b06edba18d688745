"""Exact bytes from the CPU allocator's events."""

from __future__ import annotations

import gc
from typing import Any

from torch._C._autograd import DeviceType, _enable_record_function, _profiler_enabled
from torch.autograd.profiler import profile

from torchlint.verify.child.meter import Reading


class CpuMeter:
    """Profiles in windows and folds each into the totals, so that the events of a long run never pile up."""

    def __init__(self) -> None:
        self._window: Any = None
        self._live = 0
        self._allocated = 0

    def start(self) -> None:
        # Operator events are most of the profiler's cost, and only allocations matter here.
        _enable_record_function(False)
        self._open_window()

    def read(self) -> Reading:
        # A tensor that the collector freed between two windows would count as alive for ever.
        collecting = gc.isenabled()
        gc.disable()
        try:
            events = self._close_window()
            self._open_window()
        finally:
            if collecting:
                gc.enable()
        peak = self._live
        for event in sorted(events, key=lambda event: event.start_ns()):
            if event.name() == "[memory]" and event.device_type() == DeviceType.CPU:
                size = event.nbytes()
                self._live += size
                self._allocated += max(size, 0)
                peak = max(peak, self._live)
        return Reading(peak, self._live, self._allocated)

    def stop(self) -> None:
        if self._window is not None and _profiler_enabled():
            self._close_window()

    def _open_window(self) -> None:
        self._window = profile(profile_memory=True, use_kineto=True)
        self._window.__enter__()

    def _close_window(self) -> list[Any]:
        window, self._window = self._window, None
        if not _profiler_enabled():
            raise RuntimeError("the script runs torch's profiler, which the CPU meter needs for itself")
        window.__exit__(None, None, None)
        return list(window.kineto_results.events())
