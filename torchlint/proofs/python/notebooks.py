"""What IPython does besides running a notebook's text: it keeps the values of cells, and magics use its variables."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator

from torchlint.proofs.python import expressions, statements, unknown
from torchlint.proofs.state.objects import NOTHING
from torchlint.proofs.state.visit import Unproved, Visit
from torchlint.source.errors import ParseError
from torchlint.source.magics import python_of
from torchlint.source.notebook import code_cells

_HISTORY = re.compile(r"_{1,3}|_\d+|_oh|Out")
_WORD = re.compile(r"[^\W\d]\w*")
_ASSIGNED = re.compile(r"[\w, ()]+(?==[^=])")
_EXPANDED = re.compile(r"\{.*?\}|\$\w+")
_TIMEIT = re.compile(r"(?s:%%timeit\b.*)|%timeit\b.*")
_RUNS_IN_PLACE = re.compile(r"\brun\b.*(?: -i\b|\.ipynb?\b|\.ipy\b)|%debug\b")
# Only `{x}` and `$x` are Python in these. Any other magic may be given code.
_TAKES_TEXT = re.compile(
    r"\s*(?:!|%*(?:aimport|bash|cat|cd|conda|config|cp|env|file|html|javascript|latex|load_ext|ls|markdown|matplotlib"
    r"|mkdir|mv|pip|rm|run|script|sh|tensorboard|writefile)\b)"
)
_EVERYTHING = "*"


def names_in_magics(notebook: bytes | None) -> set[str]:
    """The variables of a notebook that are used in some way that its Python text does not show."""
    try:
        cells = list(code_cells(json.loads(notebook or b"")))
    except (ValueError, LookupError, TypeError, ParseError):
        raise Unproved("the notebook's magics cannot be read") from None
    found: set[str] = set()
    for _, cell in cells:
        for hidden in _left_out(cell.replace("\r\n", "\n")):
            found.update(_WORD.findall(" ".join(_EXPANDED.findall(hidden)) if _TAKES_TEXT.match(hidden) else hidden))
            found.update([_EVERYTHING] if _RUNS_IN_PLACE.search(hidden) else [])
        for timed in _TIMEIT.findall(cell):  # Its assignments do not last.
            found.update(_WORD.findall(" ".join(_ASSIGNED.findall(timed))))
    return found


def _left_out(cell: str) -> Iterator[str]:
    """The parts of a cell that are missing from its Python."""
    python = python_of(cell + "\n")
    if python is None:
        yield cell
    elif python.text != python.original:
        start = 0
        for line in python.text.split("\n")[:-1]:
            end = start + len(line)
            written = python.original[python.back(start, before_removed=True) : python.back(end)]
            if written != line:
                yield written.removesuffix(line.strip())
            start = end + 1


def run(body: list[ast.stmt], in_magics: set[str], visit: Visit) -> None:
    used = (name for each in body for name in visit.program.index_of(each).nodes(ast.Name))
    reads_history = any(type(name.ctx) is ast.Load and _HISTORY.fullmatch(name.id) for name in used)
    for statement in body:
        if reads_history and isinstance(statement, ast.Expr):
            unknown.escape(visit, expressions.evaluate_whole(visit, statement.value))
        statements.block(visit, [statement])
    held = (visit.read(visit.scope, name) for name in sorted(in_magics))
    try:
        unknown.escape(visit, visit.scope.alone if _EVERYTHING in in_magics else NOTHING.union(*held))
    except Unproved:
        raise Unproved("a magic of the notebook may use the graph") from None
