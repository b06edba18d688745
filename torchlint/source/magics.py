"""Reads a notebook cell as IPython does: what is Python stays, and the rest becomes a harmless stand-in."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchlint.source.edits import Edit
from torchlint.source.errors import ParseError
from torchlint.source.lexing import TOKEN, logical_line_end
from torchlint.source.syntax import check_syntax
from torchlint.source.translation import Translation

_PYTHON_CELL_MAGICS = frozenset({"capture", "debug", "memit", "prun", "time", "timeit"})
_CELL_MAGIC = re.compile(r"\s*%%(\w*)[^\n]*\n?")
_FIRST_INDENT = re.compile(r"^([ \t]*)[^\s#]", re.MULTILINE)
# What comes along when code is pasted from a session of Python or IPython.
_FIRST_PROMPT = re.compile(r"[ \t]*(?:>>>|(?:\[(?:nav|ins)\] )?In \[\d+\]:) ?")
_PROMPT = re.compile(rf"^(?:{_FIRST_PROMPT.pattern}|[ \t]*\.{{3,}}:? ?)", re.MULTILINE)
_INDENT = re.compile(r"[ \t\f]*")
_COMMAND_LINE = re.compile(r"(?:\\\n|[^\n])*")
_ASSIGNED_MAGIC = re.compile(r"(?<![=!<>])=[ \t]*(?=![^=]|%[ \t]*[^\W\d])")
_TIMER = re.compile(r"%(?:time|timeit|prun|memit)[ \t]+(?:-(?:[nrp][ \t]*\d+|[qoct])[ \t]+)*")
_ESCAPES = ("%", "!", "?", "/", ",", ";")
# IPython runs these without their `%`, when the line is not Python.
_AUTOMAGIC = re.compile(
    r"(?:aimport|alias|autoreload|cat|cd|conda|config|cp|env|history|less|ll|load|load_ext|ls|mamba|man|matplotlib"
    r"|micromamba|mkdir|more|mv|pdb|pinfo|pip|pip3|precision|prun|pushd|pwd|pycat|pylab|reload_ext|reset|rm|rmdir|run"
    r"|set_env|store|sx|system|tensorboard|time|timeit|uv|whos?|xdel|xmode)[ \t]+(?![ \t=(,])"
)
_STAND_IN = "None"


def python_of(cell: str) -> Translation | None:
    """None for a cell in another language, such as `%%bash`. The cell's newlines are all `\\n`."""
    prompts = list(_prompts(cell))
    bare = Translation(cell, prompts)
    start = _start_of_python(bare.text)
    if start is None:
        return None
    header = [Edit(0, start, "")] if start else []
    rewrites = [
        Edit(bare.back(edit.start), bare.back(edit.end, before_removed=True), edit.replacement)
        for edit in (*header, *_rewrites(bare.text, start))
    ]
    edits: list[Edit] = []
    for edit in sorted([*prompts, *rewrites], key=lambda edit: edit.start):
        if not edits or edit.start >= edits[-1].end:  # A prompt inside a magic goes with the magic.
            edits.append(edit)
    return Translation(cell, edits)


def margin_of(cell: str) -> str:
    """The indent of its first line, which IPython drops from every line."""
    first = _FIRST_INDENT.search(cell, _start_of_python(cell) or 0)
    return first[1] if first else ""


def _start_of_python(cell: str) -> int | None:
    start = 0
    while magic := _CELL_MAGIC.match(cell, start):
        if magic[1] not in _PYTHON_CELL_MAGICS:
            return None
        start = magic.end()
    return start


def _prompts(cell: str) -> Iterator[Edit]:
    """Only a prompt that starts a statement shows a pasted session: a docstring may quote one."""
    start = 0 if ">>>" in cell or "In [" in cell else len(cell)
    while start < len(cell) and not _FIRST_PROMPT.match(cell, start):
        start = logical_line_end(cell, start)
    return (Edit(*prompt.span(), "") for prompt in _PROMPT.finditer(cell, start))


def _rewrites(cell: str, start: int) -> Iterator[Edit]:
    margin = margin_of(cell)
    while start < len(cell):
        if margin and cell.startswith(margin, start):
            yield Edit(start, start + len(margin), "")
        start = _end_of(_INDENT, cell, start)
        if rewrite := _magic_rewrite(cell, start):
            yield rewrite
            start = _end_of(_COMMAND_LINE, cell, rewrite.start) + 1
        else:
            start = logical_line_end(cell, start)


def _magic_rewrite(cell: str, start: int) -> Edit | None:
    line = cell[start : _end_of(_COMMAND_LINE, cell, start)]
    is_command = line.startswith(_ESCAPES) or _asks_for_help(line) or (_AUTOMAGIC.match(line) and not _is_python(line))
    magic = start if is_command else _assigned_magic(cell, start)
    if magic is None:
        return None
    end = _end_of(_COMMAND_LINE, cell, magic)
    # A timed statement really runs, and may be the very `backward` that needs a graph.
    if (timer := _TIMER.match(cell, magic, end)) and _is_python(cell[start:magic] + cell[timer.end() : end]):
        return Edit(magic, timer.end(), "")
    return Edit(magic, end, _STAND_IN)


def _asks_for_help(line: str) -> bool:
    line = line.rstrip()
    return line.endswith("?") and all(token.end() < len(line) for token in TOKEN.finditer(line))


def _assigned_magic(cell: str, start: int) -> int | None:
    """Where the `!` or `%` is, if the statement at `start` has one after an `=` outside brackets and strings."""
    depth = 0
    for token in TOKEN.finditer(cell, start):
        equals = cell.find("=", start, token.start())  # It is no token, so it lies between two.
        if depth <= 0 and equals >= 0 and (assigned := _ASSIGNED_MAGIC.match(cell, equals)):
            return assigned.end()
        if depth <= 0 and token.lastgroup == "newline":
            break
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        start = token.end()
    return None


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _is_python(line: str) -> bool:
    try:
        check_syntax(line)
    except ParseError:
        return False
    return True
