"""Enums for hot code."""

from __future__ import annotations

from enum import Enum
from typing import TypeVar, cast

E = TypeVar("E", bound=Enum)


def only_members(enum: type[E]) -> type[E]:
    """A plain class with the enum's members: before Python 3.12, looking one up costs as much as four calls.

    It cannot be called or iterated over, and is not the members' type.
    """
    if not issubclass(enum, int):
        enum.__hash__ = object.__hash__  # type: ignore[method-assign]
    return cast(type[E], type(enum.__name__, (), dict(enum.__members__)))
