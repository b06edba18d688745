"""One leak, or one way to avoid it, as people spell it. Each is run, and torch says whether a graph is kept."""

from textwrap import dedent, indent

import pytest
import torch
from marked import diagnostics, fixed

PROGRAM = """\
import torch
from collections import defaultdict
from types import SimpleNamespace
from torch import nn

def smoothed(old, new):
    return 0.9 * old + 0.1 * new

def add_up(sums, values):
    for key, value in values.items():
        before = sums.get(key, 0.0)
        sums[key] = before + value

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
kept = {start}
for x in torch.randn(8, 3, 4):
    loss = model(x).pow(2).mean()
    loss.backward()
{body}
print(kept)
"""
LEAKS = {
    "a list made for a new key": ("TL102", "{}", "if 'a' not in kept:\n    kept['a'] = []\nkept['a'].append(loss)"),
    "a list made in the other branch": (
        "TL102",
        "{}",
        "for key in ['a']:\n    if key in kept:\n        kept[key].append(loss)\n    else:\n        kept[key] = []",
    ),
    "a list made in place of None": ("TL102", "None", "if kept is None:\n    kept = []\nkept.append(loss)"),
    "a temporary": ("TL101", "0", "following = kept + loss\nkept = following"),
    "a helper that returns the total": ("TL101", "0", "kept = smoothed(kept, loss)"),
    "a helper with a temporary": ("TL101", "{}", "add_up(kept, {'loss': loss})"),
    "a list comprehension": ("TL101", "[0, 0]", "kept = [a + b for a, b in zip(kept, [loss, loss * 2])]"),
    "a dict comprehension": ("TL101", "{'a': 0}", "kept = {key: kept[key] + loss for key in kept}"),
    "a total that is moved": ("TL101", "0", "kept = (kept + loss).cpu()"),
    "a namespace": ("TL101", "SimpleNamespace(total=0)", "kept.total += loss"),
    "an average of the weights": (
        "TL101",
        "{name: 0 for name, _ in model.named_parameters()}",
        "for name, weight in model.named_parameters():\n    kept[name] = 0.9 * kept[name] + 0.1 * weight",
    ),
}
CLEAN = {
    "a test of requires_grad": ("[]", "kept.append(loss.detach() if loss.requires_grad else loss)"),
    "a test of the type": ("0", "if type(loss) is not float:\n    loss = loss.item()\nkept += loss"),
    "an attempt": ("0", "try:\n    value = loss.item()\nexcept AttributeError:\n    value = loss\nkept += value"),
    "a popped entry": ("[]", "row = {'loss': loss, 'size': 3}\nrow.pop('loss')\nkept.append(row)"),
    "a choice by key": (
        "defaultdict(float)",
        "for key, v in {'loss': loss, 'size': 3}.items():\n    kept[key] += v.item() if key == 'loss' else v",
    ),
}


def program(start, body):
    return PROGRAM.format(start=start, body=indent(dedent(body), "    "))


def has_graph(value):
    if isinstance(value, torch.Tensor):
        return value.grad_fn is not None
    inner = getattr(value, "__dict__", value)
    inner = list(inner.values()) if isinstance(inner, dict) else inner
    return isinstance(inner, list) and any(map(has_graph, inner))


def run(text):
    variables = {}
    exec(text, variables)
    return has_graph(variables["kept"]), [each.grad for each in variables["model"].parameters()]


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_found_and_its_fix_keeps_the_gradients(name):
    code, *parts = LEAKS[name]
    text = program(*parts)
    assert [each.code for each in diagnostics(text)] == [code]
    (leaked, before), (still_leaks, after) = run(text), run(fixed(text, unsafe=True))
    assert leaked
    assert not still_leaks
    torch.testing.assert_close(after, before)


@pytest.mark.parametrize("name", CLEAN)
def test_what_keeps_no_graph_is_not_reported(name):
    text = program(*CLEAN[name])
    assert not run(text)[0]
    assert diagnostics(text) == []


@pytest.mark.parametrize("name", [name for name in LEAKS if LEAKS[name][1] == "0"])
def test_a_total_that_is_trained_on_is_no_leak(name):
    text = program(*LEAKS[name][1:]).replace("    loss.backward()\n", "").replace("print(kept)", "kept.backward()")
    assert not {"TL101", "TL102"} & {each.code for each in diagnostics(text)}
    torch.testing.assert_close(run(fixed(text, unsafe=True))[1], run(text)[1])
