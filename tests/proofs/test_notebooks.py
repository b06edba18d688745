"""IPython uses a notebook's values in ways that its Python text does not show."""

import json
from textwrap import indent

import pytest

from torchlint.lint.fix_passes import fix_document
from torchlint.lint.one_document import lint
from torchlint.project.config import Settings
from torchlint.project.workspace import Workspace
from torchlint.source.loading import load

PREDICT = """import torch
net = torch.nn.Linear(4, 3)
x = torch.randn(2, 4)
net.eval()
logits = net(x)
print(logits.argmax(1))"""
GATHER = """import torch
bank = torch.empty(0, 8)
labels = []
for i in range(40):
    bank = torch.cat([bank, torch.randn(2, 8)])
    labels.append(torch.ones(2))
"""
SCORE = ["def score(out):\n    return out.max().item()", PREDICT + "\nprint(score(logits))"]
NEEDING_THE_OLD_CODE = {
    "the last value": [PREDICT, "logits.sum()", "_.backward()"],
    "a numbered value": [PREDICT, "logits.sum()", "torch.autograd.grad(_2, net.bias)"],
    "a script among the variables": [PREDICT, "%run -i saliency.py"],
    "a magic with options": [PREDICT, "%prun -s cumulative logits.sum().backward()"],
    "a setup statement": [PREDICT, "%%timeit -n1 -r1 logits.sum().backward()\npass"],
    "an assignment that does not last": [PREDICT, "%timeit logits = x.relu()", "logits.sum().backward()"],
    "a package's cell magic": [PREDICT, "%%snakeviz\nlogits.sum().backward()"],
    "a shell command": [GATHER + "    !echo {len(bank)} rows"],
    "a magic without its percent sign": [PREDICT, "lprun -f step step(logits)"],
    "a script that replaces a function": [*SCORE[:1], "%run sensitivity.py", *SCORE[1:]],
    "a cell magic that replaces a function": [
        SCORE[0],
        "%%snakeviz\ndef score(out):\n    return torch.autograd.grad(out.max(), out)",
        SCORE[1],
    ],
    "a module that a magic writes": ["%%writefile layers.py\nWIDTH = 3", "import layers", PREDICT],
    "a reset": ["import torch", "%reset -f", "from torch import nn, randn\n" + PREDICT[13:].replace("torch.", "")],
    "an exported magic": [PREDICT, "get_ipython().run_line_magic('time', 'logits.sum().backward()')"],
    "an exported run": [*SCORE[:1], "get_ipython().run_line_magic('run', 'sensitivity.py')", *SCORE[1:]],
    "a timed string": [PREDICT, "import timeit\ntimeit.timeit('logits.sum().backward()', 'from __main__ import *')"],
    "a profiled string": [PREDICT, "import cProfile\ncProfile.run('logits.sum().backward()')"],
}


def safely_fixed(folder, sources):
    cells = [{"cell_type": "code", "metadata": {}, "source": source} for source in sources]
    path = folder / "look.ipynb"
    path.write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells}))
    settings = Settings(frozenset({"TL302", "TL401"}), minor=True)
    result = fix_document(load(path.read_bytes(), path), path, settings, Workspace(), unsafe=False)
    assert result.error is None
    return ["".join(cell["source"]) for cell in json.loads(result.fixed)["cells"]]


@pytest.mark.parametrize("cells", NEEDING_THE_OLD_CODE.values(), ids=NEEDING_THE_OLD_CODE)
def test_what_ipython_may_use_is_left_alone(tmp_path, cells):
    assert safely_fixed(tmp_path, cells) == cells


@pytest.mark.parametrize(
    "other",
    [
        "%matplotlib inline",
        "!ls logits",
        "%cd net",
        "%time net.eval()",
        "%%time\nnet.eval()",
        "%%capture log\nx",
        "%%snakeviz\ntorch.ones(2)",
        "torch.cat?",
        "%%bash\nls net",
    ],
)
def test_ordinary_magics_cost_no_fix(tmp_path, other):
    assert "no_grad" in safely_fixed(tmp_path, [PREDICT, other])[0]


def test_a_run_replaces_nothing_that_is_defined_after_it(tmp_path):
    assert "no_grad" in safely_fixed(tmp_path, ["%run helpers.py", SCORE[0], "%matplotlib inline", SCORE[1]])[-1]


@pytest.mark.parametrize(
    ("name", "user", "is_safe"),
    [
        ("look.ipynb", "%run look.ipynb", False),
        ("look.ipynb", "import import_ipynb\nfrom look import logits", False),
        ("look.py", "%run look.py", False),
        ("01-look.py", "%run 01-look.py", False),
        ("look.py", "%run other.py\n# Have a look.", True),
    ],
)
def test_a_notebook_gets_the_variables_of_what_it_runs(tmp_path, name, user, is_safe):
    def notebook(source):
        return json.dumps({"cells": [{"cell_type": "code", "source": source.splitlines(keepends=True)}]}, indent=1)

    path = tmp_path / name
    path.write_text(notebook(PREDICT) if name.endswith(".ipynb") else PREDICT)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "user.ipynb").write_text(notebook(user + "\nprint(logits)"))
    linted = lint(load(path.read_bytes(), path), path, Settings(frozenset({"TL401"}), minor=True), Workspace())
    assert linted.diagnostics[0].fix.safe == is_safe


@pytest.mark.parametrize(
    ("user", "is_safe"),
    [
        ("%run scores.py", False),
        ("run scores.py", False),
        ("%aimport scores", False),
        ("%%snakeviz\nfrom scores import score", False),
        ('!python -c "import os, scores"', False),
        ("!python scores.py", True),
        ("# from scores import score\nprint('scores')", True),
    ],
)
def test_a_magic_that_runs_a_script_may_give_its_functions_any_model(tmp_path, user, is_safe):
    path = tmp_path / "scores.py"
    path.write_text(
        "import torch\ndef score(net):\n    net.eval()\n    return net(torch.ones(4)).argmax().item()\n"
        "print(score(torch.nn.Linear(4, 3)))\n"
    )
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "user.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": user}]}))
    linted = lint(load(path.read_bytes(), path), path, Settings(frozenset({"TL401"}), minor=True), Workspace())
    assert linted.diagnostics[0].fix.safe == is_safe


@pytest.mark.parametrize("header", ["", "%%time\n"])
@pytest.mark.parametrize("cell", [PREDICT, GATHER + "print(bank)", GATHER.rstrip()])
def test_a_cell_that_is_indented_as_a_whole_stays_so(tmp_path, header, cell):
    (flush,) = safely_fixed(tmp_path, [cell])
    assert flush != cell
    assert safely_fixed(tmp_path, [header + indent(cell, "  ")]) == [header + indent(flush, "  ")]


def test_a_late_cat_leaves_the_shown_value_at_the_end_of_its_cell(tmp_path):
    (cell,) = safely_fixed(tmp_path, [GATHER + "torch.cat(labels)"])
    assert cell.endswith("bank = torch.cat(bank)\ntorch.cat(labels)")


def test_the_magics_are_those_of_the_linted_bytes_and_not_of_the_saved_file(tmp_path):
    path, settings = tmp_path / "look.ipynb", Settings(frozenset({"TL401"}), minor=True)
    safely_fixed(tmp_path, [PREDICT, "%prun -s cumulative len(x)"])
    unsaved = path.read_bytes().replace(b"len(x)", b"logits.sum().backward()")
    (found,) = lint(load(unsaved, path), path, settings, Workspace()).diagnostics
    assert not found.is_fixable(unsafe=False)


def test_a_proof_rests_on_the_magics_of_a_notebook_that_imports_the_file(tmp_path):
    script, path = tmp_path / "scores.py", tmp_path / "look.ipynb"
    script.write_text(
        "import torch\ndef score():\n    net = torch.nn.Linear(4, 3)\n    net.eval()\n"
        "    return net(torch.randn(2, 4)).argmax(1).tolist()\n"
    )
    safely_fixed(tmp_path, ["import scores\nx = scores.score()", "%prun -s cumulative len(x)"])
    linted = lint(load(script.read_bytes(), script), script, Settings(frozenset({"TL401"}), minor=True), Workspace())
    assert linted.diagnostics[0].fix.safe
    assert Workspace().still_holds(linted.dependencies)
    path.write_text(path.read_text().replace("len(x)", "explain(scores)"))
    assert not Workspace().still_holds(linted.dependencies)
