"""A file's fragments as libcst trees. libcst's parser is slow, so it runs only where layout or a place is needed."""

from __future__ import annotations

import ast
import contextlib
import re
import unicodedata
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import libcst as cst

from torchlint.analysis.trees import bare
from torchlint.analysis.trees.expressions import RareSyntax, between, source_of
from torchlint.analysis.trees.libcst_tuning import parse_module
from torchlint.analysis.trees.node_ranges import NodeRanges
from torchlint.analysis.trees.statements import Statements
from torchlint.project import nodes
from torchlint.project.lazy import cached_property
from torchlint.source.errors import ParseError
from torchlint.source.limits import check_limits
from torchlint.source.syntax import python_tree

_HEADING = "if 1:\n"
# So few characters cannot nest too deeply to walk.
_ALWAYS_SHALLOW = 2_000
# Valid Python that libcst rejects or prints differently, and the same meaning in a form that it takes.
_QUIRKS = (
    (re.compile(r"^[ \t\f]*\f", re.MULTILINE), ""),
    (re.compile(r"^[ \t]*\\\n(?=[ \t]*(?:#.*)?$)", re.MULTILINE), "\n"),
    (re.compile(r"^([ \t]*)\\$", re.MULTILINE), ""),
    (re.compile(r"^([ \t]*)\((\w+)\)(?=[ \t]*:[ \t]*\w)", re.MULTILINE), r"\1\2"),
)


class Unreadable(Exception):
    """Valid Python that libcst rejects, or that is too deep for it."""


@dataclass(frozen=True)
class TextRange:
    start: int
    end: int


class Rows:
    """A text's lines and where they start."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def each(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.each)]

    def between(self, first: int, last: int) -> str:
        """Rows `first` to `last`, counted from 1."""
        return "\n".join(self.each[first - 1 : last])


class Written(NamedTuple):
    """A statement of Python's own tree, the rows of its file, and how many of those come before a fragment of it."""

    node: ast.stmt
    rows: Sequence[str]
    skipped: int


class Tree:
    """A text's libcst tree, which starts bare where it can. Without `written`, Python parses the text first."""

    def __init__(self, text: str, written: Written | None = None) -> None:
        if len(text) > _ALWAYS_SHALLOW:
            _check_depth(text)
        self._unparsed: str | None = text
        self._rows, self._skipped = written[1:] if written else (text.split("\n"), 0)
        builder = Statements(self._rows, weakref.ref(self))
        self.functions = builder.functions
        """Python's own tree for each function and lambda that was built from it."""
        with contextlib.suppress(RareSyntax):
            if not unicodedata.is_normalized("NFKC", text):  # Python's tree spells such names another way.
                raise RareSyntax
            if written:
                self.module = builder.module([written.node], is_indented=text.startswith(_HEADING))
                return
            if whole := python_tree(text):
                self.module = builder.module(whole.body)
                return
        self.module, self._unparsed = _parse(text), None

    def source(self, node: ast.expr) -> str:
        return source_of(self._rows, node)

    def position(self, row: int, column: int) -> tuple[int, int]:
        """From a place in Python's tree to an index into the text's lines, and a column in characters."""
        return row - 1 - self._skipped, len(between(self._rows, row, 0, row, column))

    def lay_out(self) -> None:
        if self._unparsed is not None:
            bare.fill_in(self.module, _parse(self._unparsed))
            self._unparsed = None

    @cached_property
    def ranges(self) -> NodeRanges:
        self.lay_out()
        return NodeRanges(self.module)


class Fragment:
    """Some rows of a file, parsed on their own. `rows` gives the file's row for each row of the tree."""

    def __init__(self, lines: Rows, tree: Tree, rows: Sequence[int]) -> None:
        self._lines = lines
        self._rows = rows
        self._tree = tree
        self.tree = tree.module
        self.functions = tree.functions

    def lay_out(self) -> None:
        """Call it before reading a node's brackets, whitespace or comments."""
        self._tree.lay_out()

    def span(self, node: cst.CSTNode) -> TextRange:
        """Where `node` is in the file, without the parentheses around it."""
        if place := bare.place_of(node):
            ends = self._tree.position(place.lineno, place.col_offset), self._tree.position(*nodes.end_of(place))
            return TextRange(*(self._lines.starts[self._rows[line] - 1] + column for line, column in ends))
        start, end = self._tree.ranges.of(node)
        return TextRange(self._offset(*start), self._offset(*end))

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


def _check_depth(text: str) -> None:
    try:
        check_limits(text)
    except ParseError as error:
        raise Unreadable from error


def _parse(text: str) -> cst.Module:
    _check_depth(text)
    if "\f" in text:
        text = _QUIRKS[0][0].sub("", text)
    try:
        with contextlib.suppress(cst.ParserSyntaxError):
            return parse_module(text + "\n")
        for pattern, replacement in _QUIRKS:
            text = pattern.sub(replacement, text)
        return parse_module(text + "\n")
    except (cst.ParserSyntaxError, cst.CSTValidationError, cst.CSTLogicError, SyntaxError, ValueError) as error:
        raise Unreadable from error


class Parser:
    """Parses the fragments of one file."""

    def __init__(self, text: str) -> None:
        self.lines = Rows(text)
        self._trees: dict[str, Tree] = {}
        self._spare_trees: dict[str, Tree] = {}

    def fragment(self, text: str, rows: Sequence[int], node: ast.stmt | None = None) -> Fragment:
        # A tree serves one function only, since nodes are told apart by identity.
        written = Written(node, self.lines.each, rows[-1] - len(rows)) if node else None
        self._trees[text] = self._spare_trees.pop(text) if text in self._spare_trees else Tree(text, written)
        return Fragment(self.lines, self._trees[text], rows)

    def statement(self, text: str, rows: Sequence[int], node: ast.stmt | None = None) -> tuple[Fragment, cst.CSTNode]:
        """One compound statement, which may be indented. `node` is its tree, if the text is as in the file."""
        if text.lstrip("\f")[0] not in " \t":
            fragment = self.fragment(text, rows, node)
            return fragment, fragment.tree.body[0]
        fragment = self.fragment(_HEADING + text, [rows[0], *rows], node)
        return fragment, cst.ensure_type(fragment.tree.body[0], cst.If).body.body[0]

    def take_over(self, earlier: Parser) -> None:
        """Reuse what an earlier version of the file has parsed: an edit leaves most functions as they were."""
        self._spare_trees = earlier._trees
