"""A unified diff, in the file's own bytes so that `patch -p0` applies it."""

from __future__ import annotations

import difflib
import io
import os

from torchlint.report.text import Style, printable

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def patch(name: str, old: bytes, new: bytes) -> bytes:
    # `patch` reads a name up to a space, unless a tab ends it.
    header = os.fsencode(name.replace("\n", "\\n") + ("\t" if " " in name else ""))
    lines = difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(old)), list(io.BytesIO(new)), header, header)
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def for_terminal(diff: bytes, style: Style) -> str:
    lines = [printable(line.decode("utf-8", "backslashreplace")) for line in diff.splitlines()]
    return "".join((style.paint(line, _COLOURS[line[0]]) if line[:1] in _COLOURS else line) + "\n" for line in lines)
