"""When to take a census. Each is a walk over the program's objects, so their number grows with a logarithm.

Costs are counts, not times, so that a program gets the same report on any machine.
"""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from collections.abc import Iterable
from types import FrameType

import torch

from torchlint.profile.holders.census import Census, HeldGraph, Occasion
from torchlint.profile.holders.paths import AccessPath
from torchlint.profile.recording.sites import FEWEST_RISES, Site
from torchlint.profile.recording.stacks import outwards
from torchlint.profile.recording.tracker import Tracker

_SMALLEST_LEVEL = 256 << 10
_MOST_FAILURES = 10
_ALLOWANCE = 12_000
"""The cost, in objects, of the censuses that follow a rising peak closely: about a tenth of a second."""
_OPERATORS_PER_OBJECT = 10
"""The allowance grows with the run."""


class Schedule:
    def __init__(self, tracker: Tracker) -> None:
        self.graphs: dict[AccessPath, list[tuple[int, HeldGraph]]] = defaultdict(list)
        """For each shape of path, what hung from it after some of the training steps."""
        self.counted_steps: list[int] = []
        self.failure: str | None = None
        """Why a census could not be finished."""
        self._tracker = tracker
        self._spent = 0
        self._failures = 0
        self._last_cost = 0
        self._next_step = 1

    def is_due(self, site: Site) -> bool:
        ledger, pile, tracker = site.ledger, site.pile, self._tracker
        level = ledger.level
        is_affordable = self._spent + self._last_cost < _ALLOWANCE + tracker.now // _OPERATORS_PER_OBJECT
        is_piling_up = pile is not None and pile.rises >= FEWEST_RISES and pile.rose.operators == tracker.now
        if (
            pile
            and is_piling_up
            and (pile.passes >= FEWEST_RISES or (is_affordable and not site.has_weights))
            and 200 * site.bytes > level
        ):
            return site.bytes > (2 if is_affordable else 4) * site.counted_bytes or self._is_due_near_peak(site, False)
        return self._is_due_near_peak(site, is_affordable)

    def _is_due_near_peak(self, site: Site, is_affordable: bool) -> bool:
        ledger = site.ledger
        level = ledger.level
        if not ledger.is_near_peak or level < _SMALLEST_LEVEL:
            return False
        if site.counted_level < 0.9 * level:
            # A loop comes back to its peak, so even a program that is dear to walk is seen there.
            if site is ledger.peak_site and ledger.peak_pass != self._tracker.passes:
                return True
            if is_affordable and level == ledger.peak and 25 * site.bytes > level:
                return True
        if is_affordable:
            return level > 1.1 * ledger.counted_level
        if not self._tracker.parameter_reads:
            ledger.loaded_level = level
            return level > 4 * ledger.counted_level
        # The weights can dwarf what a forward adds to them.
        added = level - ledger.loaded_level
        return added > 3 * (ledger.counted_level - ledger.loaded_level) and level > 1.15 * ledger.counted_level

    def is_due_after_forward(self) -> bool:
        """A whole graph is alive now, and a script that calls its model once will not come back."""
        return any(
            ledger.level
            > max(_SMALLEST_LEVEL, 0.8 * ledger.peak, 1.25 * ledger.counted_level - ledger.loaded_level / 5)
            for ledger in self._tracker.ledgers.values()
        )

    def after_training_step(self, step: int) -> None:
        """The step's own graph has been through backward, so any other that is alive has been left over."""
        if step < self._next_step:
            return
        has_risen = step == 1
        for shape, graph in self.take_census(Occasion.STEP).items():
            series = self.graphs[shape]
            has_risen = has_risen or not series or graph.nodes > series[-1][1].nodes
            series.append((step, graph))
        self.counted_steps.append(step)
        self._next_step = step + 1 + step // 4 if has_risen else 3 * step

    def take_census(
        self, occasion: Occasion, temporaries: Iterable[torch.Tensor] = (), unwound: Iterable[FrameType] = ()
    ) -> dict[AccessPath, HeldGraph]:
        """`unwound` are the frames of a traceback, outermost first."""
        if self._failures >= _MOST_FAILURES:
            return {}
        # A collection now would free what the script, left alone, keeps for longer.
        is_collecting = gc.isenabled()
        gc.disable()
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                census = Census(self._tracker, occasion)
                census.take([*_threads(), list(unwound)], temporaries)
                self._last_cost, graphs = census.cost, census.graphs
                self._spent += self._last_cost
                del census
                return graphs
        except Exception as error:  # The script must go on, whatever strange tensor it has.
            self._failures += 1
            self.failure = f"{type(error).__name__}: {error}"
            return {}
        finally:
            if is_collecting:
                gc.enable()


def _threads() -> list[list[FrameType]]:
    """The frames of each thread, outermost first. This one's own would make a cycle, and keep their variables."""
    frames = sys._current_frames()
    try:
        return [
            [each for each in outwards(frame) if each.f_globals is not globals()][::-1] for frame in frames.values()
        ]
    finally:
        frames.clear()
