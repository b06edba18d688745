"""Refuses text so large or deep that libcst's native parser would overflow its stack or take quadratic time."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import accumulate

from torchlint.source.errors import ParseError
from torchlint.source.layout import last_rows
from torchlint.source.lexing import TOKEN
from torchlint.source.positions import Lines

MAX_CHARACTERS = 5_000_000
MAX_CHAIN = 500
MAX_BRACKETS = 60
MAX_BRANCHES = 500

_REMEDY = "exclude the file, or split it up"
_CHAINING_WORDS = frozenset({"and", "or", "not", "if", "for", "lambda", "await"})
_FORMATTED = re.compile(r"(?i)r?[ft]r?[\"']+")
_FIELD = re.compile(r"\{[^{}]{200,}\}")
_BRANCH = re.compile(r"^([ \t\f]*)(if|elif)\b", re.MULTILINE)
_NOT_LINKS = bytes(set(range(256)) - set(b"-+*/%@&|^~.([{\"'<>"))


def check_size(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise ParseError(f"too large to lint: over {MAX_CHARACTERS:,} characters of code", _REMEDY)


def check_limits(text: str) -> None:
    check_size(text)
    if text.count("elif") >= MAX_BRANCHES:
        _check_branches(text)
    rows = last_rows(text)
    if rows is None:
        long_lines = [(0, len(text))]
    else:
        lengths = [0, *accumulate(map(len, text.split("\n")))]
        ends = [lengths[row] + row for row in rows]
        long_lines = [
            (start, end) for start, end in zip([0, *ends], ends, strict=False) if end - start > 2 * MAX_BRACKETS
        ]
    for start, end in long_lines:
        if _may_be_too_deep(text[start:end]):
            _check_expressions(text, start, end)


def _refusal(text: str, offset: int, what: str) -> ParseError:
    return ParseError(f"too deeply nested to lint: {what}", _REMEDY, *Lines(text).position(offset))


def _check_branches(text: str) -> None:
    chains: list[tuple[int, int]] = []  # for each open `if`: its indent, and the branches that lead down to here
    for branch in _BRANCH.finditer(text):
        indent = len(branch[1])
        while chains and chains[-1][0] > indent - (branch[2] == "if"):
            chains.pop()
        depth = chains[-1][1] + 1 if chains else 1
        if depth > MAX_BRANCHES:
            raise _refusal(text, branch.start(2), f"over {MAX_BRANCHES} branches in one `if`")
        chains.append((indent, depth))


def _may_be_too_deep(line: str) -> bool:
    """Only the few logical lines that have enough operators or brackets are scanned."""
    brackets = line.count("(") + line.count("[") + line.count("{")
    return brackets > MAX_BRACKETS or (len(line) > MAX_CHAIN and _links(line) > MAX_CHAIN)


def _links(line: str) -> int:
    return len(line.encode("ascii", "ignore").translate(None, _NOT_LINKS)) + sum(map(line.count, _CHAINING_WORDS))


@dataclass
class _Level:
    """What is known of the expression in one pair of brackets."""

    chain: int = 0
    inner: int = 0
    deepest: int = 0
    in_target: bool = False
    """Between `for` and `in`, where a comma does not end the chain."""

    def end_item(self) -> int:
        self.deepest = max(self.deepest, self.chain + self.inner)
        self.chain = self.inner = 0
        return self.deepest


def _check_expressions(text: str, start: int, end: int) -> None:
    """Bound the depth of libcst's tree, where each operator, call, attribute and adjacent string adds a level."""
    levels = [_Level()]
    for token in TOKEN.finditer(text, start, end):
        kind, level = token.lastgroup, levels[-1]
        if kind == "word":
            level.in_target = token[0] == "for" or (level.in_target and token[0] != "in")
            if token[0] not in _CHAINING_WORDS:
                continue
            level.chain += 1
        elif kind == "operator":
            level.chain += 1
        elif kind == "string":
            level.chain += 1
            if _FORMATTED.match(token[0]):
                for field in _FIELD.finditer(text, *token.span()):
                    _check_expressions(text, *field.span())
        elif kind == "open":
            level.chain += 1
            levels.append(_Level())
            if len(levels) > MAX_BRACKETS + 1:
                raise _refusal(text, token.start(), f"over {MAX_BRACKETS} levels of brackets")
        elif kind == "close" and len(levels) > 1:
            levels.pop()
            levels[-1].inner = max(levels[-1].inner, level.end_item())
            level = levels[-1]
        elif (kind == "separator" and not level.in_target) or (kind == "newline" and len(levels) == 1):
            level.end_item()
        if level.chain + level.inner > MAX_CHAIN:
            raise _refusal(text, token.start(), f"over {MAX_CHAIN} operations chained in one expression")
