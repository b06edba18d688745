"""What an edit did to a file's rows, and to the diagnostics of the functions that it left alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchlint.lint.diagnostics import Diagnostic
from torchlint.project.index import FileIndex
from torchlint.source.positions import Span


def _shared(old: list[str], new: list[str]) -> int:
    """How many rows both start with."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((count for count, (one, other) in pairs if one != other), min(len(old), len(new)))


class Change:
    def __init__(self, before: str, after: str) -> None:
        old, new = before.split("\n"), after.split("\n")
        self._head = _shared(old, new)
        tail = _shared(old[self._head :][::-1], new[self._head :][::-1])
        self._old_end, self._shift = len(old) - tail, len(new) - len(old)
        margin = int(self._shift < 0)  # Rows that were taken away belonged to the function above or below.
        self.rows = range(self._head + 1 - margin, len(new) - tail + 1 + margin)
        """Those of the new text that it touched."""

    def carried_over(self, earlier: Iterable[Diagnostic], index: FileIndex) -> Iterator[Diagnostic]:
        """They come without fixes. `index` is the new text's."""
        edited = index.functions_on(self.rows)
        for found in earlier:
            span = self._moved(found.span)
            if span and edited.isdisjoint(index.functions_on(range(span.row, span.row + 1))):
                place = found.origin and self._moved(found.origin.span)
                origin = replace(found.origin, span=place) if found.origin and place else None
                yield replace(found, span=span, origin=origin, fix=None)

    def _moved(self, span: Span) -> Span | None:
        if span.end_row <= self._head:
            return span
        if span.row > self._old_end:
            return replace(span, row=span.row + self._shift, end_row=span.end_row + self._shift)
        return None
