"""Every fixture's automatic fix is run: it saves memory, or changes the gradients where the fixture says it will."""

from pathlib import Path

import pytest

from torchlint.rules import RULES
from torchlint.verify.outcome import Verdict
from torchlint.verify.scripts import expects_change
from torchlint.verify.trial import Options
from torchlint.verify.verifier import Verifier

FIXTURES = Path(__file__).parents[2] / "fixtures"
FIXED = sorted(FIXTURES.glob("*/*.fixed.py"))


def test_each_rule_that_has_a_fix_has_a_fixture_for_it():
    assert {path.parent.name for path in FIXED} >= set(RULES) - {"TL001"}


@pytest.mark.parametrize("fixed", FIXED, ids=lambda path: f"{path.parent.name}/{path.name.partition('.')[0]}")
def test_the_fix_does_what_it_promises(device_runner, fixed):
    script = fixed.with_name(fixed.name.replace(".fixed.py", ".py"))
    outcome = Verifier(device_runner, Options(), unsafe=True).fixes(script)
    if script.read_bytes() == fixed.read_bytes():
        assert outcome.verdict is Verdict.NOTHING_TO_FIX
        return
    assert outcome.verdict is (Verdict.CHANGED if expects_change(script) else Verdict.SAVES), outcome.reason
    assert outcome.is_meant == expects_change(script)
    assert outcome.has_evidence
    assert not outcome.unreached
