"""Refuses text so large or deep that libcst's native parser would overflow its stack or take quadratic time."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.source.errors import ParseError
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
_DOCSTRING = re.compile(r'\s*r?"""[^"]*(?:"(?!"")[^"]*)*"""\s*')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"([{"))


def check_size(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise ParseError(f"too large to lint: over {MAX_CHARACTERS:,} characters of code", _REMEDY)


def check_nesting(text: str, tree: ast.Module | None) -> None:
    """With a tree, only the few statements long enough to pass a limit are scanned."""
    if text.count("elif") >= MAX_BRANCHES:
        _check_branches(text)
    for start, end in _long_statements(text, tree) if tree else [(0, len(text))]:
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


def _long_statements(text: str, tree: ast.Module) -> Iterator[tuple[int, int]]:
    """Cut the text at the rows where statements start, and keep the pieces that could hold too much."""
    rows = {1}
    pending: list[ast.AST] = list(tree.body)
    while pending:
        node = pending.pop()
        fields = node.__dict__
        if "lineno" in fields:
            rows.add(fields["lineno"])
        if "body" in fields:
            pending += fields["body"]
            for block in ("orelse", "handlers", "finalbody"):
                pending += fields.get(block, ())
        elif "cases" in fields:
            pending += fields["cases"]
    lines = text.split("\n")
    ordered = sorted(rows)
    start = 0
    for row, next_row in zip(ordered, [*ordered[1:], len(lines) + 1], strict=True):
        piece = "\n".join(lines[row - 1 : next_row - 1])
        if len(piece) > MAX_BRACKETS and _may_be_too_deep(piece):
            yield start, start + len(piece)
        start += len(piece) + 1


def _may_be_too_deep(piece: str) -> bool:
    if len(piece) > MAX_CHAIN:
        return not _DOCSTRING.fullmatch(piece)
    return len(piece.encode("ascii", "ignore").translate(None, _NOT_BRACKETS)) > MAX_BRACKETS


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
