"""The search for the functions that use a name."""

import re

import pytest
from marked import assert_marked

from torchlint.analysis import patterns

TEXT = "run(); rerun(); run_all(); a.run(); self.run()\ndef run(): myself.run(); érun; runé; (run)"
SCORER = """
import torch


def predict(model, x):
    model.eval()
    return model(x)  # expect: TL401


def score(model, loader):
    return [predict(model, x).argmax(1).tolist() for x in loader]
"""


@pytest.mark.parametrize("name", ["run", "self.run"])
@pytest.mark.parametrize(("build", "plain"), [(patterns.word, r"\b{}\b"), (patterns.use, r"(?<!def )\b{}\b")])
def test_a_pattern_matches_what_its_plain_form_does(name, build, plain):
    expected = [found.span() for found in re.finditer(plain.format(re.escape(name)), TEXT)]
    assert expected
    assert [found.span() for found in re.finditer(build(name), TEXT)] == expected


def test_comments_do_not_count_as_callers():
    others = "".join(f"\n\ndef helper_{n}():\n    pass  # unlike predict(), does nothing\n" for n in range(20))
    assert_marked(others + SCORER)
