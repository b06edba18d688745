"""Which functions an edit touches, and where the diagnostics of the others go."""

import pytest

from torchlint.lint.diagnostics import Diagnostic, Note
from torchlint.lsp.change import Change
from torchlint.project.workspace import index_of
from torchlint.source.positions import Span

TEXT = "a = 1\n\ndef f():\n    b = 1\n    c = 1\n\n@x\ndef g():\n    d = 1\n    e = 1\n"


def on(row, origin=None):
    return Diagnostic("TL101", "", "", Span(row, 1, row, 2), origin=origin and Note("", Span(origin, 1, origin, 2)))


@pytest.mark.parametrize(
    ("old", "new", "edited", "rows"),
    [
        ("b = 1", "b = 2", {"f"}, [1, 10]),
        ("b = 1", "b = 1\n    b = 2", {"f"}, [1, 11]),
        ("    c = 1\n", "", {"f"}, [1, 9]),
        ("@x\n", "", {"g"}, [1, 5]),
        ("a = 1", "import a\na = 1", {""}, [6, 11]),
        ("    e = 1\n", "    e = 1\nh = 1\n", {""}, [5, 10]),
        ("c = 1\n\n@x", "c = 2\n\n@y", {"f", "g"}, [1]),
    ],
)
def test_only_the_edited_functions_lose_their_diagnostics(old, new, edited, rows):
    index, change = index_of(TEXT.replace(old, new)), Change(TEXT, TEXT.replace(old, new))
    assert {each.name for each in index.functions_on(change.rows)} == edited
    assert [each.span.row for each in change.carried_over([on(1), on(5), on(10)], index)] == rows


def test_an_origin_moves_too_or_is_dropped_with_its_row():
    text = TEXT.replace("b = 1", "b = 2\n    b = 3")
    moved, dropped = Change(TEXT, text).carried_over([on(10, origin=9), on(10, origin=4)], index_of(text))
    assert moved.origin.span.row == 10
    assert dropped.origin is None
