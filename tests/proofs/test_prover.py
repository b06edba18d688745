"""What is proved, what the user is told otherwise, and who may call the edited code."""

import json
from pathlib import Path
from textwrap import dedent

import pytest
from claims import is_same, marked, outcome, prove, write, wrong_proofs

from torchlint.cli import main
from torchlint.findings.safety import Gap, Proof
from torchlint.project import roots
from torchlint.proofs import prover
from torchlint.proofs.python import functions
from torchlint.proofs.state import visit
from torchlint.proofs.state.objects import SCALAR

ROOT = Path(__file__).parents[2]
HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn
net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
data = [(torch.randn(3, 4), torch.randn(3, 1)) for _ in range(4)]
"""
PROVABLE = {
    "a function for both phases": """
        def run(train):
            for x, y in data:
                loss = F.mse_loss(net(x), y)  # grad off unless train
                if train:
                    loss.backward()
                    optimizer.step()
                print(loss.item())
        run(True), run(train=False)
    """,
    "a model from a registry": """
        class Wide(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))
            def forward(self, x):
                outputs = []
                for layer in self.layers:
                    outputs.append(layer(x))
                return torch.stack(outputs).sum(0)
        model = {"wide": Wide}["WIDE".lower()]()
        model(data[0][0]).sum().backward()
        print(model(data[1][0]).sum().item())  # grad off
    """,
    "a dataset of the project's": """
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return {"x": data[index][0] / 2}
        for batch in torch.utils.data.DataLoader(Rows(), batch_size=2):  # grad off
            print(net(batch["x"].to("cpu")).mean().item())
    """,
    "settings that hold the model too": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--batch-count", type=int, default=2)
        parser.add_argument("--scales", type=float, nargs="+", default=[1.0])
        args = parser.parse_args([])
        args.net = net
        net(data[0][0] * args.scales[0]).sum().backward()
        for x, y in data[: args.batch_count]:  # grad off
            print(args.net(x * args.scales[0]).sum().item())
    """,
    "pooling over the whole length": """
        for x, y in data:  # grad off
            rows = net(x).t()[None]
            print(F.max_pool1d(rows, rows.size(2)).view(-1).item())
    """,
    "text that is only printed": """
        def report(line):
            print("> " + line)
        for x, y in data:  # grad off
            loss = F.mse_loss(net(x), y)
            message = "loss: %s" % loss
            report(f"{message} {loss!r} " + str([loss]))
            print(float("{:.3f}".format(loss)), len(f"{loss:.3f}"), int("%d" % loss))
    """,
    "a meter": """
        class Meter:
            total = 0
            def add(self, value):
                self.total += value
        meter = Meter()
        for x, y in data:
            loss = F.mse_loss(net(x), y)
            meter.add(loss)  # detach loss
            loss.backward()
        print(float(meter.total))
    """,
    "a freed graph that goes to callers out of sight": """
        def train(model, loader):
            total = 0
            for x, y in loader:
                loss = F.mse_loss(model(x), y)
                loss.backward()
                total += loss * x.size(0)  # detach loss
            return total
    """,
}


@pytest.mark.parametrize("body", PROVABLE.values(), ids=list(PROVABLE))
def test_it_is_proved_and_changes_nothing(body):
    text = HEAD + dedent(body)
    edited = marked(text)
    assert prove({"main.py": text}, edited.claim) == Proof()
    before = outcome({"main.py": text})
    assert not before.startswith("raises")
    assert is_same(before, outcome({"main.py": edited.text}))


@pytest.mark.parametrize("name", ["TL101/average_meter_update", "TL401/dqn_target_network"])
def test_no_claim_that_is_proved_changes_a_fixture(name):
    count, wrong = wrong_proofs({"main.py": (ROOT / "fixtures" / f"{name}.py").read_text()})
    assert count > 10
    assert wrong == []


MISSED = {
    "a property": ("@property\n    def score(self):", "print(probe.score)"),
    "a method": ("def score(self):", "print(probe.score())"),
    "a subscript": ("def __getitem__(self, index):", "print(probe[0])"),
}


@pytest.mark.parametrize(("header", "use"), MISSED.values(), ids=list(MISSED))
def test_a_call_that_the_interpreter_misses_is_found_by_name(monkeypatch, header, use):
    def call(visit, function, arguments, real=functions.call):
        return SCALAR if function.owner else real(visit, function, arguments)

    monkeypatch.setattr(functions, "call", call)
    text = f"{HEAD}def learn():\n    net(data[0][0]).sum().backward()\n"
    text += f"class Probe:\n    {header}\n        learn()\nprobe = Probe()\n{use}  # grad off\n"
    assert "is not shown to stay out of it" in prove({"main.py": text}, marked(text).claim).reason
    harmless = text.replace(".backward()", "")
    assert prove({"main.py": harmless}, marked(harmless).claim) == Proof()


def test_a_proof_that_runs_out_of_steps_is_a_gap(monkeypatch):
    text = HEAD + dedent(PROVABLE["a meter"])
    monkeypatch.setattr(visit, "MAX_STEPS", 50)
    assert prove({"main.py": text}, marked(text).claim) == Gap("the program around it is too large to follow")


def test_only_the_prover_makes_proofs():
    sources = (path for path in (ROOT / "torchlint").rglob("*.py") if "Proof()" in path.read_text())
    assert sorted(path.name for path in sources) == ["cache.py", "prover.py"]


SCORE = HEAD + dedent("""
    def score(model, rows):
        model.eval()
        for x, _ in rows:
            print(model(x).mean().item())
    score(net, data)
""")
SALIENCY = dedent("""
    import torch
    from main import score
    class Field(torch.nn.Module):
        def forward(self, x):
            return torch.autograd.grad(x.requires_grad_().sum(), x)[0]
    score(Field(), [(torch.ones(2), 0)])
""")
CELL = {"cell_type": "code", "metadata": {}, "outputs": [], "source": SALIENCY}
CALLERS = {
    "in a notebook": {"look.ipynb": json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [CELL]})},
    "in a folder named dist": {"dist/look.py": SALIENCY},
    "in a test": {"test_look.py": "def test_it():\n" + SALIENCY.replace("\n", "\n    ")},
    "too large to read": {"look.py": SALIENCY + "#" * 1_000_000},
    "that does not parse": {"look.py": SALIENCY + "print 1\n"},
    "that loads it by name": {"look.py": "import importlib, sys\nimportlib.import_module(sys.argv[1])\n"},
}


def applicability(folder, files, capsys, text=SCORE):
    write(folder, {"main.py": text, **files})
    main([str(folder / "main.py"), "--no-cache", "--minor", "--select", "TL401", "--output-format", "json"])
    return [each["fix"] and each["fix"]["applicability"] for each in json.loads(capsys.readouterr().out)]


@pytest.mark.parametrize("files", CALLERS.values(), ids=list(CALLERS))
def test_a_fix_heeds_a_caller(tmp_path, capsys, files):
    assert applicability(tmp_path, {}, capsys) == ["safe"]
    assert "safe" not in applicability(
        tmp_path, files, capsys, SCORE.replace("\nscore(net, data)", "\ndef main():\n    score(net, data)")
    )


@pytest.mark.parametrize(
    ("source", "is_nested"),
    [("{}", False), ("{}  # classes\n# Seems right.", False), ("print({})", True), ("{}\nnet.train()", True)],
)
def test_a_notebooks_cell_still_shows_its_value(tmp_path, source, is_nested):
    start = "import torch\nnet = torch.nn.Linear(2, 2)\nnet.eval()"
    cells = [{**CELL, "source": each} for each in (start, source.format("net(torch.ones(2)).tolist()"), "net")]
    path = tmp_path / "look.ipynb"
    path.write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells}))
    for flags in ([], ["--unsafe-fixes"]):
        main([str(path), "--no-cache", "--minor", "--fix", *flags])
        lines = "".join(json.loads(path.read_text())["cells"][1]["source"]).splitlines()
        assert next(line for line in lines if "tolist" in line).startswith(" ") == is_nested
    assert "no_grad" in path.read_text()


def test_a_fix_heeds_files_past_the_limit(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(roots, "MAX_FILES", 2)
    assert "safe" not in applicability(tmp_path, {"a.py": "", "b.py": "", "zoo/look.py": SALIENCY}, capsys)


def test_a_file_over_its_budget_has_no_safe_fix(tmp_path, capsys, monkeypatch):
    twice = SCORE + SCORE.removeprefix(HEAD).replace("score", "score_again")
    assert applicability(tmp_path, {}, capsys, twice) == ["safe", "safe"]
    monkeypatch.setattr(prover, "MAX_STEPS_PER_FILE", 500)
    assert applicability(tmp_path, {}, capsys, twice) == ["unsafe", "unsafe"]


def test_an_unsafe_fix_says_what_is_not_proved_and_how_to_settle_it(tmp_path, capsys):
    write(tmp_path, {"main.py": "import zoo\n" + SCORE.replace("score(net,", "score(zoo.load(),")})
    main([str(tmp_path / "main.py"), "--no-cache", "--minor"])
    printed = capsys.readouterr().out
    assert "= not proved: `model.eval()` runs code that is out of sight, and may need grad\n" in printed
    assert "`torchlint verify SCRIPT --unsafe-fixes --fix` can settle it" in printed
