"""The results of a run, in a form that is small and needs no torch to compare."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TOLERANCE = 1e-3


class Kind(Enum):
    OUTPUT = "output"
    LOSS = "loss"
    GRADIENT = "gradient"
    PARAMETER = "parameter"
    BUFFER = "buffer"
    PRINTED = "printed number"
    STEPS = "number of steps"


@dataclass(frozen=True)
class Digest:
    """A small tensor whole; of a large one, the first, least, greatest and mean value of each block.

    None of those moves further than the element that moves most, so tensors that agree have digests that agree.
    """

    shape: tuple[int, ...]
    values: Array
    tolerance: float

    @classmethod
    def of(cls, array: Array, limit: int, tolerance: float) -> Digest:
        flat = array.reshape(-1)
        if flat.size <= limit:
            return cls(array.shape, flat.copy(), tolerance)
        starts = np.linspace(0, flat.size, limit // 4, endpoint=False).astype(np.intp)
        with np.errstate(all="ignore"):
            means = np.add.reduceat(flat, starts) / np.diff(starts, append=flat.size)
            parts = [flat[starts], np.minimum.reduceat(flat, starts), np.maximum.reduceat(flat, starts)]
        if flat.dtype.kind == "f":
            means = means.astype(flat.dtype)
        return cls(array.shape, np.concatenate([*parts, means]), tolerance)

    @property
    def magnitude(self) -> float:
        finite = self.values[np.isfinite(self.values)]
        return float(np.abs(finite.astype(np.float64)).max(initial=0))

    def distance(self, other: Digest) -> float:
        """The largest difference between two digests of one shape. NaN equals NaN, and is far from all else."""
        ours, theirs = self.values.astype(np.float64), other.values.astype(np.float64)
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
        gaps[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        return float(gaps.max(initial=0))


@dataclass(frozen=True)
class Result:
    kind: Kind
    key: str
    """The same on both sides, whatever the script calls the thing."""
    label: str
    digest: Digest | None
    """None for a gradient that was never computed."""
    call: int = 0
    """For an output or a loss, which one of its step; for a gradient with no optimizer, the forward calls before it."""
    part: int = 0
    """Which tensor of an output."""
    optional: bool = False
    """Whether the other side may lack it."""


@dataclass(frozen=True)
class StepEnd:
    """Closes the results of an optimizer step, or of what came after the last one."""

    calls: dict[str, int]
    """How often each key of an output or a loss came up."""
    forward_calls: int
    forward_calls_at_backward: int
