"""Parses a file piece by piece. libcst's parser is the linter's main cost, and most functions are never needed."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import libcst as cst

from torchlint.analysis.node_ranges import NodeRanges

_STUB = "_torchlint_stub_"
_LONG_TABLE_LINES = 12
# Valid Python that libcst rejects or prints differently, and the same meaning in a form that it takes.
_QUIRKS = (
    (re.compile(r"^[ \t\f]*\f", re.MULTILINE), ""),
    (re.compile(r"^[ \t]*\\\n(?=[ \t]*(?:#.*)?$)", re.MULTILINE), "\n"),
    (re.compile(r"^([ \t]*)\\$", re.MULTILINE), ""),
    (re.compile(r"^([ \t]*)\((\w+)\)(?=[ \t]*:[ \t]*\w)", re.MULTILINE), r"\1\2"),
)


@dataclass(frozen=True)
class Span:
    start: int
    end: int


class Lines:
    """A text's lines and where they start."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.text.split("\n"))]

    def between(self, first: int, last: int) -> str:
        """Rows `first` to `last`, counted from 1."""
        return self.text[self.starts[first - 1] : self.starts[last] - 1]


class Tree:
    """A parsed text. Its positions are worked out only for a finding."""

    def __init__(self, text: str) -> None:
        self.module = _parse(text)

    @cached_property
    def ranges(self) -> NodeRanges:
        return NodeRanges(self.module)


class Piece:
    """Some rows of a file, parsed on their own. `rows` gives the file's row for each row of the tree."""

    def __init__(self, lines: Lines, tree: Tree, rows: Sequence[int]) -> None:
        self._lines = lines
        self._rows = rows
        self._tree = tree
        self.tree = tree.module

    def span(self, node: cst.CSTNode) -> Span:
        """Where `node` is in the file, without the parentheses around it."""
        start, end = self._tree.ranges.of(node)
        return Span(self._offset(*start), self._offset(*end))

    def _offset(self, line: int, column: int) -> int:
        row = self._rows[line]
        written, printed = self._lines.between(row, row), self._tree.ranges.lines[line]
        if written != printed:
            column = _realign(column, printed, written)
        return self._lines.starts[row - 1] + column


def _realign(column: int, printed: str, written: str) -> int:
    """Carry a column over to the written line, of which libcst has dropped a few characters."""
    at = 0
    for char in printed[:column]:
        at = written.find(char, at) + 1 or at
    following = printed[column : column + 1]
    if following.strip() and (column == 0 or printed[column - 1].isspace()):
        return max(at, written.find(following, at))
    return at


def _parse(text: str) -> cst.Module:
    if "\f" in text:
        text = _QUIRKS[0][0].sub("", text)
    try:
        return cst.parse_module(text + "\n")
    except cst.ParserSyntaxError:
        for pattern, replacement in _QUIRKS:
            text = pattern.sub(replacement, text)
        return cst.parse_module(text + "\n")


@dataclass(frozen=True)
class Deferred:
    """A function that has not been parsed yet."""

    name: str
    first: int
    last: int


class Outline:
    """A file's top level with a stub for each function. Without an `ast` to find them by, it is the whole file."""

    def __init__(self, text: str, tree: ast.Module | None) -> None:
        self.lines = Lines(text)
        self._trees: dict[str, Tree] = {}
        self._spare_trees: dict[str, Tree] = {}
        self.functions: list[Deferred] = []
        self._kept: list[tuple[int, str]] = []
        self._next_row = 1
        self.is_split = tree is not None
        if tree is not None:
            self._split(tree.body)
        self._keep_until(len(self.lines.starts))

    @cached_property
    def top_text(self) -> str:
        return "\n".join(line for _, line in self._kept)

    @cached_property
    def top(self) -> Piece:
        return Piece(self.lines, self._tree(self.top_text), [row for row, _ in self._kept])

    def deferred(self, node: cst.FunctionDef) -> Deferred | None:
        name = node.name.value
        return self.functions[int(name[len(_STUB) :])] if name.startswith(_STUB) else None

    def text_of(self, function: Deferred) -> str:
        return self.lines.between(function.first, function.last)

    def parse(self, function: Deferred) -> tuple[Piece, cst.FunctionDef]:
        text, rows = self.text_of(function), range(function.first, function.last + 1)
        if text.lstrip("\f")[0] in " \t":
            piece = Piece(self.lines, self._tree("if 1:\n" + text), [function.first, *rows])
            node: cst.CSTNode = cst.ensure_type(piece.tree.body[0], cst.If).body.body[0]
        else:
            piece = Piece(self.lines, self._tree(text), rows)
            node = piece.tree.body[0]
        return piece, cst.ensure_type(node, cst.FunctionDef)

    def take_over(self, earlier: Outline) -> None:
        """Reuse what an earlier version of the file has parsed: an edit leaves most functions as they were."""
        self._spare_trees = earlier._trees

    def _tree(self, text: str) -> Tree:
        # A tree serves one function only, since nodes are told apart by identity.
        self._trees[text] = self._spare_trees.pop(text) if text in self._spare_trees else Tree(text)
        return self._trees[text]

    def _keep_until(self, row: int) -> None:
        if row > self._next_row:
            text = self.lines.between(self._next_row, row - 1)
            self._kept.extend(enumerate(text.split("\n"), self._next_row))

    def _replace(self, first: int, last: int, statement: str) -> None:
        self._keep_until(first)
        while self._kept and not self._kept[-1][1].strip():
            self._kept.pop()
        line = self.lines.between(first, first)
        self._kept.append((first, line[: len(line) - len(line.lstrip())] + statement))
        self._next_row = last + 1

    def _split(self, block: list[ast.stmt], in_class: bool = False) -> None:
        for node in block:
            last = node.end_lineno or node.lineno
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                while node.decorator_list and not self.lines.between(first, first).lstrip().startswith("@"):
                    first -= 1
                self._replace(first, last, f"def {_STUB}{len(self.functions)}():pass")
                self.functions.append(Deferred(node.name, first, last))
            elif isinstance(node, ast.ClassDef):
                self._split(node.body, in_class=True)
            elif isinstance(node, ast.If | ast.Try | ast.With):
                for inner in _blocks(node):
                    self._split(inner, in_class)
            elif last > node.lineno and (stand_in := _stand_in(node, in_class)) and self._owns_its_rows(node):
                self._replace(node.lineno, last, stand_in)

    def _owns_its_rows(self, node: ast.stmt) -> bool:
        last = node.end_lineno or node.lineno
        before = self.lines.between(node.lineno, node.lineno).encode()[: node.col_offset]
        after = self.lines.between(last, last).encode()[node.end_col_offset :]
        return not before.strip() and not after.strip()


def _blocks(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    while True:
        yield getattr(node, "body", [])
        yield from (handler.body for handler in getattr(node, "handlers", ()))
        otherwise = getattr(node, "orelse", [])
        if not (isinstance(node, ast.If) and len(otherwise) == 1 and isinstance(otherwise[0], ast.If)):
            yield from (otherwise, getattr(node, "finalbody", []))
            return
        node = otherwise[0]


def _stand_in(node: ast.stmt, in_class: bool) -> str | None:
    """A short statement that means the same to the analysis as a class docstring or a long table of constants."""
    if isinstance(node, ast.Expr):
        return "pass" if in_class and isinstance(node.value, ast.Constant) else None
    if (
        isinstance(node, ast.Assign)
        and len(node.targets) == 1
        and isinstance(node.targets[0], ast.Name)
        and ((node.end_lineno or 0) - node.lineno > _LONG_TABLE_LINES or node.targets[0].id == "__all__")
        and not any(isinstance(part, ast.Name) for part in ast.walk(node.value))
    ):
        return f"{node.targets[0].id} = ..."
    return None
