"""Comparing the numbers that two runs print, which are all the evidence there is for totals and metrics."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from torchlint.verify.comparison import Difference
from torchlint.verify.results import TOLERANCE, Kind
from torchlint.verify.runner import Run

_NOISE = 1e-5
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d{1,3})?|nan|inf)(?![\w])", re.IGNORECASE)
# A fix is meant to change how long things take and how much memory they need.
_TIME_OR_MEMORY = re.compile(
    r"\d\s*(?:[mun]?s|secs?|seconds?|mins?|minutes?|[kmgt]i?b|bytes)\b|\d:\d\d|/s\b|/sec|time|elapsed|took|\beta\b"
    r"|speed|throughput|\bmem|memory|\bpeak|\brss\b",
    re.IGNORECASE,
)


class _Number(NamedTuple):
    text: str
    row: int
    line: str


def first_printed_difference(before: Run, after: Run, repeat: Run | None = None) -> Difference | None:
    """Lines on which `repeat`, a second run of the original, disagrees with the first do not count."""
    ours, theirs = list(_numbers(before)), list(_numbers(after))
    again = ours if repeat is None else list(_numbers(repeat))
    if not len(ours) == len(theirs) == len(again):
        return None
    unsteady = {one.row for one, other in zip(ours, again, strict=True) if not _agree(one.text, other.text)}
    for one, other in zip(ours, theirs, strict=True):
        if one.row not in unsteady and not _agree(one.text, other.text):
            return Difference(Kind.PRINTED, f"in {one.line.strip()[:80]!r}", None, f"is {other.text}, not {one.text}")
    return None


def count_printed_numbers(run: Run) -> int:
    return sum(1 for _ in _numbers(run))


def _numbers(run: Run) -> Iterator[_Number]:
    with run.folder.stdout.open(encoding="utf-8", errors="replace") as lines:
        for row, line in enumerate(lines):
            if not _TIME_OR_MEMORY.search(line):
                for text in _NUMBER.findall(re.sub(r"device='[^']*'", "", line)):
                    yield _Number(text, row, line)


def _agree(one: str, other: str) -> bool:
    """A tensor prints four decimals where a float prints seventeen, and rounding can flip the last of either."""
    if one == other:
        return True
    last_digit = max(_last_digit(one), _last_digit(other))
    return math.isclose(float(one), float(other), rel_tol=TOLERANCE, abs_tol=max(_NOISE, 1.001 * last_digit))


def _last_digit(text: str) -> float:
    exponent = Decimal(text).as_tuple().exponent
    return 10.0**exponent if isinstance(exponent, int) and exponent < 0 else 0
