"""Keeps the collector of a host's process from rescanning our trees, which would take as long as the analysis."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from torchlint.lint.containment import gc_paused

# Half as much again as the files that stay parsed take.
MIN_BLOCKS = 4_500_000
_GROWTH = 1.5
_CALLS_PER_CHECK = 16


class Tenure:
    def __init__(self) -> None:
        self._calls = 0
        self._limit = MIN_BLOCKS
        atexit.register(gc.freeze)  # The last collection would only free memory that is about to be given back.

    @contextmanager
    def granted(self) -> Iterator[None]:
        """What is made inside, and kept, goes straight to the oldest generation without being scanned."""
        self._collect()
        with gc_paused():
            try:
                yield
            finally:
                gc.freeze()
                gc.unfreeze()

    def _collect(self) -> None:
        """The host's young garbage would be promoted too. And promoting resets what triggers a full collection."""
        self._calls += 1
        if self._calls % _CALLS_PER_CHECK or sys.getallocatedblocks() < self._limit:
            gc.collect(1)
        else:
            gc.collect()
            self._limit = max(MIN_BLOCKS, int(_GROWTH * sys.getallocatedblocks()))
