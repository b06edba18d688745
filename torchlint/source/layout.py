"""A file's logical lines, without prose. Finding them takes a tenth of the time that building an `ast` does."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import accumulate

_TRIPLE = [rf"{q * 3}[^{q}\\]*(?:(?:\\.|{q}(?!{q * 2}))[^{q}\\]*)*(?:{q * 3}|\\?\Z)" for q in "\"'"]
_SINGLE = [rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}" for q in "\"'"]
# Since Python 3.12 a field can hold line breaks, and the quotes of the string around it.
_FIELD = rf"""\{{(?:[^{{}}'"]|{"|".join(_SINGLE)}|\{{[^{{}}'"]*\}}){{0,2000}}\}}"""
_PREFIXED = r"(?:(?<=\b[fFtT].)|(?<=\b[rR][fFtT].)|(?<=\b[fFtT][rR].))"
_FORMATTED = [rf"{q}{_PREFIXED}(?:[^{q}\\\n{{]|\\[^{{]|\\(?=\{{)|\{{\{{|(?!\{{\{{){_FIELD})*{q}" for q in "\"'"]
# A string without its closing quote ends with its line, so that broken code is not scanned over and over.
_PROSE = re.compile(
    "|".join([r"#[^\n]*", r"\\\n", *_TRIPLE, *_FORMATTED, *(f"{each}?" for each in _SINGLE)]), re.DOTALL
)
_IS_FORMATTED = re.compile(rf".{_PREFIXED}").match
_IS_KEY = re.compile(r".(?!import\b)[\w/]*.").fullmatch
_EXPRESSION = re.compile(r"\{([^{}]+)\}")
_NOT_CODE = re.compile(r"""'[^']*'|"[^"]*"|[\\#\n'"]|\bimport\b""")
_BLANK_START = re.compile(r"^[ \t\f]*(?:\f|\\$)", re.MULTILINE)
# Brackets of our own, around line breaks that do not end a statement.
_OPEN, _CLOSE = "\x01", "\x02"
_AS_PARENTHESES = bytes.maketrans(b"[{\x01]}\x02", b"((()))")
_NOT_LAYOUT = bytes(set(range(256)) - set(b"([{\x01)]}\x02\n"))


def brackets(code: str) -> bytes:
    """Only the line breaks of `code`, and its brackets, all as parentheses."""
    return code.encode("ascii", "ignore").translate(_AS_PARENTHESES, _NOT_LAYOUT)


@lru_cache(maxsize=4096)
def _opened(line: bytes) -> int:
    return 2 * line.count(b"(") - len(line)


def _stand_in(prose: re.Match[str]) -> str:
    """Nothing for a comment, and `""` for a string, though a one-word key and an f-string's expressions are kept."""
    text = prose[0]
    if text[0] == "#":
        return ""
    if text[0] == "\\":
        return f"{_OPEN}\n{_CLOSE}"
    if _IS_KEY(text):
        return text
    kept = '""'
    if "{" in text and _IS_FORMATTED(prose.string, prose.start()):
        fields = (_NOT_CODE.sub(" ", field) for field in _EXPRESSION.findall(text))
        kept += "".join(f"({field})" for field in fields if _is_balanced(field))
    return kept + _OPEN + "\n" * text.count("\n") + _CLOSE if "\n" in text else kept


def _is_balanced(code: str) -> bool:
    return not _opened(brackets(code))


def _joined(rows: list[str]) -> str:
    return " ".join([rows[0], *map(str.strip, rows[1:])])


class Layout:
    """`lines` has each logical line on one line, blank ones too, and `ends` the row on which each one ends."""

    def __init__(self, text: str) -> None:
        if "\f" in text or "\\\n" in text:
            text = _BLANK_START.sub("", text)
        code = _PROSE.sub(_stand_in, text)
        depths = list(accumulate(map(_opened, brackets(code).split(b"\n"))))
        self.is_balanced = depths[-1] == 0 == min(depths)
        depths[-1] = 0
        self.ends = [row for row, depth in enumerate(depths, 1) if not depth]
        rows = code.replace(_OPEN, "").replace(_CLOSE, "").split("\n")
        starts = [0, *self.ends]
        self.lines = [
            rows[start] if end == start + 1 else _joined(rows[start:end])
            for start, end in zip(starts, self.ends, strict=False)
        ]

    def start(self, index: int) -> int:
        """The row on which a logical line starts."""
        return self.ends[index - 1] + 1 if index else 1


@lru_cache(maxsize=1)
def layout_of(text: str) -> Layout:
    """The check of a text's limits and its analysis come one after the other, and share this."""
    return Layout(text)
