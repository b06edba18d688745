"""The property checks reject findings and fixes that are wrong on purpose, and accept their right twins."""

import re
from unittest import mock

import pytest
from program_checks import examine
from program_generator import generate
from program_shrinker import shrink

from torchlint.findings.finding import Finding
from torchlint.findings.fix import Fix
from torchlint.findings.safety import Gap, Proof
from torchlint.lint import engine
from torchlint.project.view import Project
from torchlint.project.workspace import Workspace
from torchlint.source.edits import Edit

NO_FILES = Project(Workspace(), None)
SET_UP = """\
import torch
from torch import nn
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
opt = torch.optim.SGD(net.parameters(), lr=0.1)
total, kept, state = 0, [], torch.zeros(3, 4)
for x in torch.randn(5, 3, 4):
"""
FORWARD = "    loss = net(x).pow(2).mean()\n"
TRAINING = FORWARD + "    loss.backward()\n"
RECURRENT = "    state = net(x + state)\n    state.pow(2).mean().backward(retain_graph=True)\n"
RETAINING = FORWARD + "    loss.backward(retain_graph=True)\n"
TWO_TERMS = FORWARD + "    total += loss\n(total + loss).backward()\n"


def examine_with(linter, text):
    with mock.patch.object(engine, "check", lambda seen, *_, **__: engine.Checked(linter(seen), NO_FILES, 0)):
        return examine(text)


def failures(program, code, target, replacement=None, *, safe=True):
    """What the checks make of a linter that reports `code` on `target`, and fixes it by `replacement`."""
    text = SET_UP + program
    start = text.index(target, len(SET_UP))
    end = start + len(target)
    fix = Fix("", (Edit(start, end, replacement),), Proof() if safe else Gap("")) if replacement else None
    verdict = examine_with(lambda seen: [Finding(code, start, end, "", "", fix=fix)] if seen == text else [], text)
    return [failure.kind for failure in verdict.failures]


@pytest.mark.parametrize(
    ("program", "code", "target", "replacement"),
    [
        (TRAINING + "    total += loss\n", "TL101", "total += loss", "total += loss.detach()"),
        (TRAINING + "    kept.append((x, loss))\n", "TL102", "kept.append((x, loss))", "kept.append(loss.detach())"),
        (RECURRENT, "TL103", "state = net(x + state)", "state = net(x + state.detach())"),
        (RETAINING, "TL104", "retain_graph=True", "retain_graph=False"),
        (FORWARD + "    print(loss.item())\n", "TL401", "net(x)", "torch.no_grad()(net)(x)"),
    ],
)
def test_a_true_finding_with_a_right_fix_passes(program, code, target, replacement):
    assert failures(program, code, target, replacement, safe=code != "TL103") == []


@pytest.mark.parametrize(
    ("program", "code", "target", "reason"),
    [
        (TWO_TERMS, "TL101", "total += loss", "a backward goes through the stored value"),
        (TRAINING + "    total += loss.data\n", "TL101", "total += loss.data", "the value has no graph"),
        (TRAINING + "    kept = []\n    kept.append(loss)\n", "TL102", "kept.append", "the graphs do not pile up"),
        (TRAINING + "kept.append(loss)\n", "TL102", "kept.append", "the code is not repeated"),
        (TRAINING + "if kept:\n    kept.append(loss)\n", "TL102", "kept.append", "the code never ran"),
        (RECURRENT + "    state.detach_()\n", "TL103", "state = net", "no backward goes on into an earlier step"),
        (RECURRENT, "TL104", "retain_graph=True", "a later backward goes through the retained graph"),
        (TRAINING, "TL401", "net(x)", "a backward goes through the call"),
        (FORWARD + "torch.autograd.grad(loss, net[0].bias)\n", "TL401", "net(x)", "a backward goes through the call"),
        ("    net.requires_grad_(False)\n" + FORWARD, "TL401", "net(x)", "the call builds no graph"),
    ],
)
def test_a_false_finding_fails(program, code, target, reason):
    assert failures(program, code, target) == [f"false {code}: {reason}"]


@pytest.mark.parametrize(
    ("program", "target", "replacement"),
    [
        pytest.param(TWO_TERMS, "total += loss", "total += loss.detach()", id="loses a gradient silently"),
        pytest.param(
            TRAINING + "    opt.step()\n    opt.zero_grad()\n", "loss.backward()", "(2 * loss).backward()", id="steps"
        ),
        pytest.param(TRAINING, "loss.backward()", "loss.backward(); net(x)", id="updates BatchNorm twice"),
        pytest.param(TRAINING + "print(loss.item())\n", "loss.item()", "loss.item() / 2", id="prints otherwise"),
    ],
)
@pytest.mark.parametrize("safety", ["safe", "unsafe"])
def test_a_fix_that_changes_results_fails(program, target, replacement, safety):
    found = failures(program, "TL201", target, replacement, safe=safety == "safe")
    assert found == [f"{safety} fix of TL201: results differ"]


def test_a_fix_may_remove_an_alias_of_a_module():
    assert failures(TRAINING + "    alias = net\n", "TL202", "alias = net", "pass") == []


def test_a_fix_that_may_change_gradients_must_still_run():
    (kind,) = failures(RECURRENT, "TL103", "state = net(x + state)", "state = net(x + state).detach()", safe=False)
    assert kind.startswith("unsafe fix of TL103: RuntimeError")


def test_fixes_that_are_harmless_alone_and_harmful_together_fail():
    def drop_repeats(text):
        spans = [found.span() for found in re.finditer("rate = 2", text)]
        return [Finding("TL201", *span, "", "", fix=Fix("", (Edit(*span, "pass"),), Proof())) for span in spans]

    verdict = examine_with(drop_repeats, "rate = 1\nrate = 2\nrate = 2\nprint(rate)\n")
    assert [failure.kind for failure in verdict.failures] == ["all fixes together: results differ"]


def test_a_linter_that_reports_every_sum_fails_on_the_generated_programs():
    def every_sum(text):
        start = text.find("total0 += ")
        return [Finding("TL101", start, start + len("total0 += "), "", "")] if start >= 0 else []

    programs = [text for text in map(generate, range(300)) if every_sum(text)]
    reasons = {failure.reason for text in programs for failure in examine_with(every_sum, text).failures}
    assert {"a backward goes through the stored value", "the value has no graph"} <= reasons


def test_shrinking_keeps_only_what_the_failure_needs():
    text = "a = 1\nif a:\n    b = 2\n    c = 3\nd = 4\n"
    assert shrink(text, still_fails=lambda smaller: "c = 3" in smaller) == "c = 3\n"
