"""Cuts a file into the fragments that become libcst trees, each when it is needed. Most never are."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from torchlint.analysis.trees.parsing import Fragment, Parser
from torchlint.project import nodes
from torchlint.project.index import ClassIndex, DefinitionIndex, FileIndex, FunctionIndex, Index

_STUB = "_torchlint_stub_"
_LONG_TABLE_NODES = 24


class _Hole(NamedTuple):
    """Rows that are left out of a fragment, and the short statement that stands for them."""

    first: int
    last: int
    stand_in: str = ""


def _last_row(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


class Outline:
    def __init__(self, index: FileIndex) -> None:
        self.parser = Parser(index.text)
        self._index = index
        self._definitions: list[DefinitionIndex] = [*index.functions, *index.classes]
        self._numbers = {definition: number for number, definition in enumerate(self._definitions)}

    def _first_row(self, node: ast.stmt) -> int:
        row = nodes.first_row(node)
        while row < node.lineno and not self._row(row).lstrip().startswith("@"):
            row -= 1
        return row

    def _row(self, row: int) -> str:
        return self.parser.lines.between(row, row)

    def parse(self, definition: DefinitionIndex) -> tuple[Fragment, cst.CSTNode]:
        """A function; or a class without its methods and inner classes."""
        node = definition.node
        assert isinstance(node, ast.stmt)
        if isinstance(definition, FunctionIndex):
            text, rows = self._without([], self._first_row(node), _last_row(node))
            return self.parser.statement(text, rows, node if self._index.is_exact else None)
        holes = [self._stub(member) for member in definition.members] + list(self._tables(definition.node.body))
        return self.parser.statement(*self._without(holes, node.lineno, _last_row(node)))

    def parse_top(self, with_preamble: bool = False) -> Fragment:
        """The top level, with a stub for each definition. Only a fix needs the docstring and imports that open it."""
        body = self._index.tree.body
        holes = [self._stub(each) for each in self._index.definitions] + list(self._tables(body))
        first = 1 if with_preamble else self._end_of_preamble(body) + 1
        return self.parser.fragment(*self._without(holes, first, _last_row(body[-1]) if body else 0))

    def _end_of_preamble(self, body: list[ast.stmt]) -> int:
        end = 0
        for node, following in zip(body, [*body[1:], None], strict=False):
            if not isinstance(node, (ast.Import, ast.ImportFrom)) and not nodes.is_docstring(node):
                break
            if following is None or following.lineno > _last_row(node):
                end = _last_row(node)
        return end

    def _stub(self, definition: DefinitionIndex) -> _Hole:
        node, name = definition.node, f"{_STUB}{self._numbers[definition]}"
        assert isinstance(node, ast.stmt)
        stub = f"class {name}:pass" if isinstance(definition, ClassIndex) else f"def {name}():pass"
        return _Hole(self._first_row(node), _last_row(node), stub)

    def stubbed(self, node: cst.FunctionDef | cst.ClassDef) -> DefinitionIndex | None:
        name = node.name.value
        return self._definitions[int(name[len(_STUB) :])] if name.startswith(_STUB) else None

    def _tables(self, block: list[ast.stmt]) -> Iterator[_Hole]:
        """Long tables of constants, which mean no more to the analysis than `name = ...` does."""
        for node, following in zip(block, [*block[1:], None], strict=False):
            if type(node) is not ast.Assign or len(node.targets) > 1 or type(name := node.targets[0]) is not ast.Name:
                continue
            last = _last_row(node)
            is_alone = not self._row(node.lineno)[: node.col_offset].strip() and not (
                following and following.lineno == last
            )
            if last > node.lineno and is_alone:
                table = Index(node.value)
                if table.size > _LONG_TABLE_NODES and not table.nodes(ast.Name):
                    yield _Hole(node.lineno, last, f"{name.id} = ...")

    def _without(self, holes: list[_Hole], first: int, last: int) -> tuple[str, list[int]]:
        """A text to parse, and the file's row for each of its rows."""
        texts, rows = [], list[int]()
        for hole in (*sorted(holes), _Hole(last + 1, last + 1)):
            if first < hole.first:
                texts.append(self.parser.lines.between(first, hole.first - 1))
                rows.extend(range(first, hole.first))
            if hole.stand_in:
                written = self._row(hole.first)
                texts.append(written[: len(written) - len(written.lstrip())] + hole.stand_in)
                rows.append(hole.first)
            first = hole.last + 1
        return "\n".join(texts), rows
