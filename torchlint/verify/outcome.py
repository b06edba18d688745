"""What the verifier concludes about one script."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from torchlint.profile.results import Cause, Waste
from torchlint.runtime.records import Hardware
from torchlint.verify.comparison.difference import Difference
from torchlint.verify.figures import Figures
from torchlint.verify.repairs import Repair

CHANGE_GRADIENTS_BY_DESIGN = frozenset({"TL103", "TL403"})
_MUCH = 0.25


class Verdict(Enum):
    SAVES = "saves"
    NO_SAVING = "no-saving"
    COSTS_MORE = "costs-more"
    NOTHING_TO_FIX = "nothing-to-fix"
    CHANGED = "changed"
    UNPROVEN = "unproven"
    FAILED = "failed"

    @property
    def is_bad(self) -> bool:
        return self in (Verdict.COSTS_MORE, Verdict.CHANGED, Verdict.UNPROVEN, Verdict.FAILED)


class Measured(NamedTuple):
    """One process, such as a rank."""

    name: str
    before: Figures
    after: Figures | None = None


@dataclass(frozen=True)
class Outcome:
    script: Path
    device: Hardware
    verdict: Verdict
    reason: str
    measured: tuple[Measured, ...] = ()
    difference: Difference | None = None
    compared_steps: int = 0
    original_out_of_memory: bool = False
    fixed_out_of_memory: bool = False
    causes: tuple[Cause, ...] = ()
    """What the last script to run still wastes, if it grows or runs out of memory."""
    traceback: str = ""
    repeatable: bool = True
    """False if a second run of the original was needed, and differed from the first."""
    notes: tuple[str, ...] = ()
    tried: tuple[Repair, ...] = ()
    at_fault: tuple[Repair, ...] = ()
    confirmed: tuple[Repair, ...] = ()
    unreached: tuple[Repair, ...] = ()

    @property
    def before(self) -> Figures | None:
        """Like `after`, of the process whose peak was highest."""
        return self._largest.before if self.measured else None

    @property
    def after(self) -> Figures | None:
        return self._largest.after if self.measured else None

    @property
    def _largest(self) -> Measured:
        return max(self.measured, key=lambda process: process.before.peak_bytes)

    @property
    def still_grows(self) -> int:
        """By how many bytes a step the last script to run leaks, unless it only gathers what is small and needed."""
        is_waste = any(cause.kind is Waste.GROWS for cause in self.causes)
        leaks = [one for one in self.growing if is_waste or one.bytes_per_step * one.steps >= _MUCH * one.peak_bytes]
        return round(max((one.bytes_per_step for one in leaks), default=0))

    @property
    def growing(self) -> list[Figures]:
        last = [process.after or process.before for process in self.measured]
        return [figures for figures in last if figures.steps_to_fill is not None]

    def noted(self, *notes: str) -> Outcome:
        return replace(self, notes=(*self.notes, *notes))

    @property
    def is_meant(self) -> bool:
        """Whether the results changed only through fixes whose purpose that is."""
        codes = {repair.code for repair in self.at_fault}
        return self.verdict is Verdict.CHANGED and bool(codes) and codes <= CHANGE_GRADIENTS_BY_DESIGN
