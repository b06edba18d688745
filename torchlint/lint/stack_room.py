"""Spares a recursive analysis the cost of CPython's frame stack.

Since 3.11 that stack grows in chunks of 16 KiB, each mapped when a call crosses into it and unmapped when the call
returns. A walk that keeps crossing one boundary makes two system calls each time.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
# A chunk is the next power of two that holds its first frame, so as much again is left for the frames above.
_FRAME_SLOTS = 2**16


def with_stack_room(function: Callable[P, T]) -> Callable[P, T]:
    """Run it above a frame so large that it gets a chunk of its own. Unused pages of that cost nothing."""

    @wraps(function)
    def large_frame(*args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)

    large_frame.__code__ = large_frame.__code__.replace(co_stacksize=_FRAME_SLOTS)  # type: ignore[attr-defined]
    return large_frame
