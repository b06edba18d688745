"""A Jupyter notebook, read as one script made of its code cells."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from torchlint.source.cell_json import rewrite_source, source_spans
from torchlint.source.document import Document, Unparsed
from torchlint.source.edits import Edit, narrow, splice
from torchlint.source.encoding import Decoded
from torchlint.source.errors import EditError, ParseError
from torchlint.source.limits import check_size
from torchlint.source.magics import margin_of, python_of
from torchlint.source.positions import Lines, Span
from torchlint.source.syntax import check_syntax
from torchlint.source.translation import Translation, UnixNewlines


@dataclass(frozen=True)
class _Cell:
    number: int
    unix: UnixNewlines
    python: Translation
    """Made from the source and a newline, so that the last line is like any other."""
    start: int
    """Where `python.text` is in the notebook's text."""

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self.unix.text)

    def span(self, start: int, end: int) -> Span:
        back = self.python.back
        return self._lines.span(back(start - self.start), back(end - self.start, before_removed=True), self.number)

    def source_edits(self, edits: Sequence[Edit]) -> list[Edit]:
        """Turn edits of the notebook's text into edits of this cell's source."""
        text = self.python.text
        local = [Edit(edit.start - self.start, edit.end - self.start, edit.replacement) for edit in edits]
        if local[-1].end > len(text):
            raise EditError("the edit spans cells")
        wanted = splice(text, local)
        source = splice(self.python.original, [self._edit_back(edit) for edit in narrow(text, local)])
        read_again = python_of(source)
        if read_again is None or read_again.text != wanted:
            raise EditError("the edit would disturb a magic")
        try:
            check_syntax(wanted)
        except ParseError as error:
            raise EditError("the edited cell would not stand alone") from error
        whole = Edit(0, len(self.unix.text), source.removesuffix("\n"))
        return [self.unix.edit_back(edit) for edit in narrow(self.unix.text, [whole])]

    def _edit_back(self, edit: Edit) -> Edit:
        # New text goes before a line's `%time`, but after the `%%time` that has to open the cell.
        header = self.python.original.lstrip().startswith("%%") and edit.end == 0
        end = self.python.back(edit.end, before_removed=not header)
        return self._with_margin(Edit(min(self.python.back(edit.start), end), end, edit.replacement))

    def _with_margin(self, edit: Edit) -> Edit:
        """In a cell that is indented as a whole, so is each line that the edit starts."""
        source, margin = self.python.original, margin_of(self.python.original)
        *lines, last = edit.replacement.split("\n")
        opens, closes = (offset == 0 or source[offset - 1] == "\n" for offset in (edit.start, edit.end))
        lines = [margin + line if line and (number or opens) else line for number, line in enumerate(lines)]
        needs_margin = (lines or opens) and not closes and (last or source[edit.end] != "\n")
        return Edit(edit.start, edit.end, "\n".join([*lines, margin + last if needs_margin else last]))


class Notebook(Document):
    def __init__(self, decoded: Decoded) -> None:
        """Raises `ParseError` if the file is no notebook. A cell that does not parse is left out, and noted."""
        self.decoded = decoded
        self.unparsed = []
        self._cells: list[_Cell] = []
        length = 0
        notebook = _load(decoded.text)
        sources = list(code_cells(notebook))
        self.is_python = bool(sources) or _is_python(notebook, {})
        check_size("".join(source for _, source in sources))
        for number, source in sources:
            unix = UnixNewlines(source)
            if python := python_of(unix.text + "\n"):
                cell = _Cell(number, unix, python, length)
                if self._parses(cell):
                    self._cells.append(cell)
                    length += len(python.text) + 1
        # The blank line tells an insertion at the end of a cell from one at the start of the next.
        self.text = "\n".join(cell.python.text for cell in self._cells)
        check_syntax(self.text)

    def _parses(self, cell: _Cell) -> bool:
        try:
            check_syntax(cell.python.text)
        except ParseError as error:
            offset = cell.start + Lines(cell.python.text).offset(error.row, error.column)
            self.unparsed.append(Unparsed(error.problem, error.remedy, cell.span(offset, offset)))
            return False
        return True

    def span(self, start: int, end: int) -> Span:
        return self._cells[self._index_at(start)].span(start, end)

    def file_edits(self, edits: Sequence[Edit]) -> list[Edit]:
        rewrites = []
        for index, in_cell in groupby(edits, key=lambda edit: self._index_at(edit.start)):
            cell = self._cells[index]
            span = self._source_spans[cell.number - 1]
            if span is None:
                raise EditError("the cell has no source")
            rewrites.append(rewrite_source(self.decoded.text, span, cell.source_edits(list(in_cell))))
        return rewrites

    @cached_property
    def _source_spans(self) -> list[tuple[int, int] | None]:
        return source_spans(self.decoded.text)

    def _index_at(self, offset: int) -> int:
        return bisect_right(self._cells, offset, key=lambda cell: cell.start) - 1

    def _with_content(self, decoded: Decoded) -> Notebook:
        return Notebook(decoded)


def code_cells(notebook: dict[str, Any]) -> Iterator[tuple[int, str]]:
    """The number and source of each Python cell."""
    for number, cell in enumerate(notebook["cells"], 1):
        if not isinstance(cell, dict):
            raise ParseError(f"not a valid notebook: cell {number} is not an object")
        if cell.get("cell_type") != "code" or not _is_python(notebook, cell):
            continue
        source = cell.get("source")
        lines: list[Any] = source if isinstance(source, list) else [source]
        if not all(isinstance(line, str) for line in lines):
            raise ParseError(f"not a valid notebook: the source of cell {number} is not text")
        if any(lines):
            yield number, "".join(lines)


def _load(text: str) -> dict[str, Any]:
    if not text.strip():  # what editors create for a new notebook
        return {"cells": []}
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        remedy = "fetch it with `git lfs pull`" if text.startswith("version https://git-lfs") else ""
        problem = f"not a valid notebook: bad JSON: {error.msg.removesuffix(' at')}"
        raise ParseError(problem, remedy, error.lineno, error.colno) from error
    except (RecursionError, ValueError) as error:
        raise ParseError("not a valid notebook: its JSON is too deep, or holds too long a number") from error
    if isinstance(notebook, dict) and isinstance(notebook.get("cells"), list):
        return notebook
    if isinstance(notebook, dict) and "worksheets" in notebook:
        raise ParseError("the notebook is in format 3 or older", "save it again with Jupyter")
    raise ParseError("not a valid notebook: it has no list of cells")


def _is_python(notebook: dict[str, Any], cell: dict[str, Any]) -> bool:
    language = (
        _lookup(cell, "metadata", "vscode", "languageId")
        or _lookup(notebook, "metadata", "kernelspec", "language")
        or _lookup(notebook, "metadata", "language_info", "name")
    )
    return not isinstance(language, str) or "python" in language.lower() or language.lower() == "pyspark"


def _lookup(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
