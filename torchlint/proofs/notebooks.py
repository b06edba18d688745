"""A notebook's cells as they are written, with the parts that its linted text leaves out."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import NamedTuple

from torchlint.project.view import Project
from torchlint.proofs.state.visit import Unproved
from torchlint.source.errors import ParseError
from torchlint.source.magics import python_of
from torchlint.source.notebook import code_cells
from torchlint.source.syntax import check_syntax


class Cell(NamedTuple):
    source: str
    python: str
    left_out: list[str]


def cells_of(project: Project, path: str) -> list[Cell]:
    """A script has none."""
    return _cells(project.bytes_of(path) or b"") if path.lower().endswith(".ipynb") else []


@lru_cache(maxsize=2)  # Each claim asks again.
def _cells(notebook: bytes) -> list[Cell]:
    try:
        sources = [source.replace("\r\n", "\n") for _, source in code_cells(json.loads(notebook))]
    except (ValueError, LookupError, TypeError, ParseError):
        raise Unproved("a notebook's magics cannot be read") from None
    return [Cell(source, *_split(source)) for source in sources]


@lru_cache(maxsize=1024)
def _split(cell: str) -> tuple[str, list[str]]:
    """A cell's Python, and the parts that are missing from it. What does not parse here may still run in IPython."""
    python = python_of(cell + "\n")
    if python is None:
        return "", [cell]
    try:
        check_syntax(python.text)
    except ParseError:
        return "", [cell]
    left_out, start = [], 0
    for line in python.text.split("\n")[:-1] if python.text != python.original else ():
        end = start + len(line)
        written = python.original[python.back(start, before_removed=True) : python.back(end)]
        if written != line:
            left_out.append(written.removesuffix(line.strip()))
        start = end + 1
    return python.text, left_out
