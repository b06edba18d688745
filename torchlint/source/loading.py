"""From a file's bytes to a document."""

from __future__ import annotations

from pathlib import Path

from torchlint.source.document import Document, Unparsed
from torchlint.source.encoding import Decoded, decode
from torchlint.source.errors import ParseError
from torchlint.source.positions import Span
from torchlint.source.script import Script


def load(data: bytes, path: Path | None) -> Document:
    """Never fails on bad input: what cannot be linted is in the document's `unparsed`."""
    try:
        if path is not None and path.suffix.lower() == ".ipynb":
            from torchlint.source.notebook import Notebook  # Imported late: most runs have none.

            return Notebook(decode(data, "utf-8"))
        return Script(decode(data))
    except ParseError as error:
        nothing = Script(Decoded(data, "utf-8", ""))
        span = Span(error.row, error.column, error.row, error.column)
        nothing.unparsed.append(Unparsed(error.problem, error.remedy, span))
        return nothing


def unsaved(text: str) -> Decoded:
    """Text that an editor or flake8 has decoded, so that its coding comment no longer counts."""
    return Decoded(text.encode("utf-8", "replace"), "utf-8", text.removeprefix("\ufeff"))
