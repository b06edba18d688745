"""Rows and columns, as people and editors count them."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from torchlint.source.translation import NEWLINE

_MAX_QUOTED = 2000


@dataclass(frozen=True)
class Span:
    """A stretch of the user's file. Everything counts from 1, columns are code points, and the end is exclusive."""

    row: int = 1
    column: int = 1
    end_row: int = 1
    end_column: int = 1
    line: str = ""
    """The text of its first row."""
    cell: int | None = None


class Lines:
    """Splits on LF, CRLF and CR alone; `str.splitlines` would also split on form feeds and U+2028."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer(NEWLINE, self._text))]

    def line(self, row: int) -> str:
        return self._text[self.start(row) : self.start(row + 1)].rstrip("\r\n")

    def start(self, row: int) -> int:
        return self._starts[max(row, 1) - 1] if row <= len(self._starts) else len(self._text)

    def offset(self, row: int, column: int) -> int:
        """The nearest offset within `row`."""
        return self.start(row) + min(max(column - 1, 0), len(self.line(row)))

    def position(self, offset: int) -> tuple[int, int]:
        row = bisect_right(self._starts, offset)
        return row, offset - self._starts[row - 1] + 1

    def span(self, start: int, end: int, cell: int | None = None) -> Span:
        start = min(start, len(self._text))
        row, column = self.position(start)
        end_row, end_column = self.position(min(max(start, end), len(self._text)))
        return Span(row, column, end_row, end_column, self.line(row)[:_MAX_QUOTED], cell)
