import pytest

from torchlint.source.edits import splice
from torchlint.source.noqa import Noqa


@pytest.mark.parametrize(
    ("text", "silenced"),
    [
        ("t += x  # noqa", True),
        ("t += x  # NOQA:E501,TL101 on purpose", True),
        ("t += x  # noqa: TL1", True),
        ("t += x  # noqa: TL102", False),
        ("t += x  #noqa", False),
        ("t += \\\n  x  # noqa", True),
        ("t += f('''\n''')  # noqa", True),
        ("t += f(\n  x)  # noqa", False),
        ("t += x\n# flake8: noqa", True),
        ("t += x\ny = 1  # flake8: noqa", False),
    ],
)
def test_comments_reach_as_far_as_in_flake8(text, silenced):
    assert Noqa(text).silences("TL101", 0) is silenced


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t += x", "t += x  # noqa: TL101, TL401"),
        ("t += x  # why\n", "t += x  # why  # noqa: TL101, TL401\n"),
        ("t += x  # noqa: E501 long\n", "t += x  # noqa: E501, TL101, TL401 long\n"),
        ("t += \\\n  x\n", "t += \\\n  x  # noqa: TL101, TL401\n"),
        ("t += f('''\n''')\n", "t += f('''\n''')  # noqa: TL101, TL401\n"),
        ("t += f(\n  x)\n", "t += f(  # noqa: TL101, TL401\n  x)\n"),
    ],
)
def test_added_comments_go_where_they_count(text, expected):
    assert splice(text, Noqa(text).additions([("TL401", 5), ("TL101", 0)])) == expected
    assert Noqa(expected).silences("TL101", 0)
