"""The interface that the CPU and CUDA meters share."""

from __future__ import annotations

from typing import NamedTuple, Protocol


class Reading(NamedTuple):
    """Tensor bytes, counted from the start of the meter."""

    peak_bytes: int
    """Since the previous reading."""
    live_bytes: int
    allocated_bytes: int


class Meter(Protocol):
    def start(self) -> None: ...

    def read(self) -> Reading: ...

    def stop(self) -> None:
        """Stop recording. Also called in each process that the script forks."""
