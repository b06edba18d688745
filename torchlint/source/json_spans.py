"""Finds where values lie in a JSON text that is known to be valid; `json` keeps no positions."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

_GAP = re.compile(r"[ \t\r\n,:]*")
_CHARACTER = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\?.", re.DOTALL)
_DECODER = json.JSONDecoder()


def elements(text: str, start: int) -> Iterator[tuple[int, int]]:
    """The span of each item of the array at `start`; for an object, of each key and each value in turn."""
    position = skip_gap(text, start + 1)
    while text[position] not in "]}":
        _, end = _DECODER.raw_decode(text, position)
        yield position, end
        position = skip_gap(text, end)


def members(text: str, start: int) -> dict[str, tuple[int, int]]:
    """The span of each value of the object at `start`."""
    spans = elements(text, start)
    return {json.loads(text[slice(*key)]): value for key, value in zip(spans, spans, strict=True)}


def spellings(literal: str) -> list[str]:
    """How each character of a string is written in its quoted `literal`."""
    return _CHARACTER.findall(literal, 1, len(literal) - 1)


def skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position
