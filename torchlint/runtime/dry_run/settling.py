"""When a long script has shown its peak, so that the rest need not run."""

from __future__ import annotations

import time
from collections import deque

from torchlint.runtime.dry_run.storages import AllocatorUsage

LONG_OPERATORS = 200_000
_LONG_SECONDS = 60  # From the first step, for scripts that spend their time loading data.
_FEWEST_STEPS = 3  # The second is the first with the optimizer's state alive.
_FEWEST_PASSES = 8  # For a leak to show.
_PATIENCE_WHILE_RISING = 2
_PATIENCE_WITHOUT_STEPS = 5
_STEPS_COMPARED = 8


class Settling:
    def __init__(self, usage: AllocatorUsage) -> None:
        self._usage = usage
        self.operators = 0
        self._peaks: deque[int] = deque(maxlen=_STEPS_COMPARED + 1)
        self._first_step_at: float | None = None
        self._operators_at_step = 0
        self.steps = 0

    def note_steps(self, steps: int) -> None:
        if steps == self.steps:
            return
        if steps < self.steps:  # An optimizer has appeared, and its steps are counted from now on.
            self._peaks.clear()
        self.steps, self._operators_at_step = steps, self.operators
        self._peaks.append(self._usage.peak)
        self._first_step_at = self._first_step_at or time.monotonic()

    @property
    def rise_per_step(self) -> int:
        """Over the latest steps, if the peak rose in both their halves: one jump is no trend."""
        peaks = list(self._peaks)[_FEWEST_STEPS - 2 :]
        if len(peaks) < 2 or not peaks[0] <= peaks[len(peaks) // 2 - 1] < peaks[-1]:
            return 0
        is_trend = len(peaks) < 4 or peaks[0] < peaks[len(peaks) // 2]
        return (peaks[-1] - peaks[0]) // (len(peaks) - 1) if is_trend else 0

    def has_seen_enough(self, passes: int) -> bool:
        """Asked at the end of a step. `passes` counts forward calls, of which one step may have many."""
        if self._first_step_at is None or self.steps < _FEWEST_STEPS or passes < _FEWEST_PASSES:
            return False
        length = max(self.operators / LONG_OPERATORS, (time.monotonic() - self._first_step_at) / _LONG_SECONDS)
        return length >= 1 and (length >= _PATIENCE_WHILE_RISING or not self.rise_per_step)

    @property
    def is_stepless(self) -> bool:
        """Whether it has gone on so long without a step that none is to be waited for."""
        return self.operators - self._operators_at_step >= _PATIENCE_WITHOUT_STEPS * LONG_OPERATORS
