from pathlib import Path

import pytest

from torchlint.source import limits
from torchlint.source.loading import load

SHAPES = {
    "sum": lambda n: "x = " + " + ".join(["a"] * n),
    "sum over lines": lambda n: "x = (a\n" + "+ f(a, b)\n" * (n // 2) + ")",
    "and": lambda n: "x = " + " and ".join(["a"] * n),
    "adjacent strings": lambda n: "x = (" + "'a'\n" * n + ")",
    "calls": lambda n: "x = a" + ".f()" * (n // 2),
    "conditionals": lambda n: "x = " + "a if b else " * n + "c",
    "comprehension": lambda n: "x = [a " + "for a, b in c " * n + "]",
    "f-string": lambda n: "x = f'{" + "+".join(["a"] * n) + "}'",
    "elif": lambda n: "def f():\n  if a:\n    pass\n" + "  elif a:\n    if b: pass\n" * n,
    "brackets": lambda n: "x = " + "[" * (n // 10) + "]" * (n // 10),
    "decorator": lambda n: "@" + "a." * n + "a\ndef f(): pass",
    "newer syntax": lambda n: "y = t''\nx = " + " + ".join(["a"] * n),
}


def problems(text):
    return [unparsed.problem for unparsed in load(text.encode(), Path("generated.py")).unparsed]


@pytest.mark.parametrize("shape", SHAPES)
def test_deep_code_is_read_below_the_limits_and_refused_above(shape):
    assert problems(SHAPES[shape](450)) == []
    for size in (1000, 60_000):
        (problem,) = problems(SHAPES[shape](size))
        assert problem.startswith("too deeply nested")


@pytest.mark.parametrize(
    "text",
    [
        "x = [" + "-1.5, " * 5000 + "]",
        "x = '''" + "a + (b.c\n" * 5000 + "'''",
        "# " + "a + (" * 5000,
        "if a: pass\nelif b: pass\n" * 1000,
    ],
    ids=["table", "string", "comment", "many ifs"],
)
def test_long_flat_code_is_not_deep(text):
    assert problems(text) == []


def test_a_huge_file_is_refused():
    assert problems("\n" * (limits.MAX_CHARACTERS + 1)) == ["too large to lint: over 5,000,000 characters of code"]
