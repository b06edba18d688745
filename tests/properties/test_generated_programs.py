"""Findings are true and fixes are harmless, on seeded programs that run under real torch.

For a longer run, see `many_programs.py`; to reduce a failing seed to a few lines, `program_shrinker.py`.
"""

import pytest
from finding_evidence import JUDGES
from many_programs import describe, examine_many
from program_generator import generate

SEEDS = range(120)


@pytest.fixture(scope="module")
def tally():
    return examine_many(SEEDS)


def test_findings_are_true_and_fixes_keep_the_results(tally):
    assert not tally.failures, "\n".join(describe(seed, failure) for seed, failure in tally.failures)


@pytest.mark.parametrize("code", JUDGES)
def test_the_programs_give_each_rule_something_to_find_and_fix(tally, code):
    assert tally.found[code] > 0
    assert tally.fixed[code] > 0


def test_a_seed_always_gives_the_same_program_and_seeds_differ():
    programs = [generate(seed) for seed in SEEDS]
    assert programs == [generate(seed) for seed in SEEDS]
    assert len(set(programs)) == len(SEEDS)
