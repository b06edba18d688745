"""What the verifier concludes about one script."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from torchlint.verify.comparison import Difference
from torchlint.verify.figures import Figures
from torchlint.verify.job import Device
from torchlint.verify.repairs import Repair

CHANGE_GRADIENTS_BY_DESIGN = frozenset({"TL103", "TL403"})


class Verdict(Enum):
    SAVES = "saves"
    NO_SAVING = "no-saving"
    COSTS_MORE = "costs-more"
    NOTHING_TO_FIX = "nothing-to-fix"
    CHANGED = "changed"
    FAILED = "failed"

    @property
    def is_bad(self) -> bool:
        return self in (Verdict.COSTS_MORE, Verdict.CHANGED, Verdict.FAILED)


@dataclass(frozen=True)
class Outcome:
    script: Path
    device: Device
    verdict: Verdict
    reason: str
    before: Figures | None = None
    after: Figures | None = None
    difference: Difference | None = None
    compared_steps: int = 0
    has_evidence: bool = True
    """False if the runs agree only because there was nothing to compare."""
    original_out_of_memory: bool = False
    repeatable: bool = True
    """False if a second run of the original was needed, and differed from the first."""
    notes: tuple[str, ...] = ()
    tried: tuple[Repair, ...] = ()
    at_fault: tuple[Repair, ...] = ()
    confirmed: tuple[Repair, ...] = ()
    unreached: tuple[Repair, ...] = ()

    @property
    def is_meant(self) -> bool:
        """Whether the results changed only through fixes whose purpose that is."""
        codes = {repair.code for repair in self.at_fault}
        return self.verdict is Verdict.CHANGED and bool(codes) and codes <= CHANGE_GRADIENTS_BY_DESIGN
