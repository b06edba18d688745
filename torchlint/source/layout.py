"""A file's logical lines, found without a parser, so that one too deep for a parser can be refused."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import accumulate

_TRIPLE = [rf"{q * 3}[^{q}\\]*(?:(?:\\.|{q}(?!{q * 2}))[^{q}\\]*)*(?:{q * 3}|\\?\Z)" for q in "\"'"]
_SINGLE = [rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}?" for q in "\"'"]
# A string without its closing quote ends with its line, so that broken code is not scanned over and over.
_PROSE = re.compile("({})".format("|".join([r"#[^\n]*", r"\\\n", *_TRIPLE, *_SINGLE])), re.DOTALL)
_AS_PARENTHESES = bytes.maketrans(b"[{]}", b"(())")
_NOT_LAYOUT = bytes(set(range(256)) - set(b"([{)]}\n"))


@lru_cache(maxsize=4096)
def _opened(row: bytes) -> int:
    return 2 * row.count(b"(") - len(row)


def last_rows(text: str) -> list[int] | None:
    """The row on which each logical line ends. None if the brackets do not match."""
    parts = _PROSE.split(text)
    # The line breaks of a string go in brackets, since they end no statement.
    parts[1::2] = ["(" + "\n" * prose.count("\n") + ")" if "\n" in prose else "" for prose in parts[1::2]]
    brackets = "".join(parts).encode("ascii", "ignore").translate(_AS_PARENTHESES, _NOT_LAYOUT)
    depths = list(accumulate(map(_opened, brackets.split(b"\n"))))
    return [row for row, depth in enumerate(depths, 1) if not depth] if depths[-1] == 0 == min(depths) else None
