"""The log of a run, thinned as it goes so that its size does not depend on the run's length.

A moment is the instant after an operator has allocated. Thinning keeps the highest moment in each stretch of time and
at each site, so the peak survives, and so does whatever would be the peak if some storages were gone.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Int64Array = NDArray[np.int64]
MOMENT = np.dtype([(name, np.int64) for name in ("time", "level", "site", "step")])
LIFE = np.dtype([(name, np.int64) for name in ("site", "role", "born", "idle", "died", "size")])
"""Alive from `born` and past its last use from `idle`, both up to but not including `died`."""

STRETCHES = 400
_HIGHEST_SITES = 600
_MOMENTS_BETWEEN_THINNINGS = 30_000


class AllocationLog:
    """Rows lie in flat arrays, which unlike tuples do not hasten the script's garbage collections."""

    def __init__(self) -> None:
        self.moments = array("q")
        self.lives = array("q")

    def add_moment(self, moment: tuple[int, int, int, int]) -> None:
        if len(self.moments) > _MOMENTS_BETWEEN_THINNINGS * len(moment):
            self._thin()
        self.moments.extend(moment)

    def _thin(self) -> None:
        moments, lives = np.frombuffer(self.moments, MOMENT), np.frombuffer(self.lives, LIFE).copy()
        by_site = _highest_of_each(moments["site"], moments["level"])
        by_site = by_site[np.argsort(-moments["level"][by_site], kind="stable")[:_HIGHEST_SITES]]
        moments = moments[np.union1d(highest_of_stretches(moments), by_site)]
        # Lives that cover the same moments cannot be told apart any more, and become one.
        times = np.append(moments["time"], moments["time"][-1] + 1)
        for column in ("born", "idle", "died"):
            lives[column] = times[np.searchsorted(moments["time"], lives[column])]
        lives = lives[lives["born"] < lives["died"]]
        keys = [lives[column] for column in ("site", "role", "born", "idle", "died")]
        order = np.lexsort(keys)
        starts = np.flatnonzero(np.any([np.diff(key[order], prepend=-1) != 0 for key in keys], axis=0))
        merged = lives[order][starts]
        merged["size"] = np.add.reduceat(lives["size"][order], starts)
        self.moments, self.lives = array("q", moments.tobytes()), array("q", merged.tobytes())


class Replay:
    """The bytes of any set of lives at each moment of the run."""

    def __init__(self, log: AllocationLog, unfinished: Iterable[tuple[int, ...]]) -> None:
        self.moments = np.frombuffer(log.moments, MOMENT).copy()
        self.lives = np.concatenate([np.frombuffer(log.lives, LIFE), np.array(list(unfinished), LIFE)])
        self.levels: Int64Array = self.moments["level"]
        self.peak = int(self.levels.argmax())
        self.peak_bytes = int(self.levels[self.peak])

    def of_sites(self, numbers: Iterable[int]) -> NDArray[Any]:
        return self.lives[np.isin(self.lives["site"], list(numbers))]

    def at(self, moment: int) -> NDArray[Any]:
        time = self.moments["time"][moment]
        return np.extract((self.lives["born"] <= time) & (time < self.lives["died"]), self.lives)

    def bytes_of(self, lives: NDArray[Any], since: str = "born") -> Int64Array:
        times = self.moments["time"]
        changes = np.zeros(len(times) + 1, np.int64)
        np.add.at(changes, np.searchsorted(times, np.minimum(lives[since], lives["died"])), lives["size"])
        np.subtract.at(changes, np.searchsorted(times, lives["died"]), lives["size"])
        return np.cumsum(changes[:-1])

    def peak_without(self, freed: Int64Array) -> int:
        return int((self.levels - freed).max())


def highest_of_stretches(moments: NDArray[Any]) -> Int64Array:
    return _highest_of_each(moments["time"] * STRETCHES // (moments["time"][-1] + 1), moments["level"])


def _highest_of_each(groups: Int64Array, levels: Int64Array) -> Int64Array:
    order = np.lexsort((-levels, groups))
    return np.extract(np.diff(groups[order], prepend=-1) != 0, order)
