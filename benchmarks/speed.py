"""Measures torchlint's speed and memory, with each pair of figures taken in this one run.

python benchmarks/speed.py FOLDER [--preflight PATH] [--only CASE...] [--corpora NAME...]

FOLDER holds the pinned corpora, which are downloaded there on first use. Needs the `server` and `verify` extras, and
for the first case torch-preflight 0.5.0. Keep the machine otherwise idle.
"""

from __future__ import annotations

import argparse
import compileall
import importlib.util
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from corpus import CORPORA, corpus
from editor_latency import edit_latencies
from timing import Run, in_turns, median_cpus, run

FIXTURES = Path(__file__).parents[1] / "fixtures"
TORCHLINT = [sys.executable, "-m", "torchlint", "--output-format", "concise"]
COLD = [*TORCHLINT, "--no-cache", "--jobs", "1"]
FLAKE8 = [sys.executable, "-m", "flake8", "--isolated", "--jobs", "1"]
# flake8 cannot switch a plugin off, so its plain run hides ours from it.
PLAIN_FLAKE8 = [
    sys.executable,
    "-c",
    "import sys; from flake8.plugins import finder; from flake8.main.cli import main; find = finder.find_plugins\n"
    "finder.find_plugins = lambda *a: [p for p in find(*a) if p.package != 'torchlint']; sys.exit(main())",
    *FLAKE8[3:],
]
SCRIPTS = {
    "a training script": ("repositories", "pytorch+examples/imagenet/main.py"),
    "a script that reaches a deep model": ("projects", "OPTML-Group+Unlearn-Saliency/DDPM/runners/diffusion.py"),
}
LEAKING_SCRIPT = """import torch

def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    total = 0
    for step in range(1000 + {}):
        loss = model(torch.randn(4, 8)).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss
    print(float(total))

train(torch.nn.Linear(8, 1))
"""
ROUNDS = 3
Row = tuple[str, str, str, bool]


def spread(ratios: list[float], digits: int) -> str:
    return f"{statistics.median(ratios):.{digits}f} times ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"


def places(result: Run) -> set[tuple[str, ...]]:
    """flake8 reports a file that does not parse under a code of its own."""
    return {tuple(line.split()[:2]) for line in result.findings if "TL001" not in line}


def training_script(lines: int) -> str:
    """Fixtures one after another, so that it is far denser in loops and findings than a real script."""
    faulty = sorted(path for path in FIXTURES.glob("TL[14]0[12]/*.py") if not path.name.endswith(".fixed.py"))
    text = ""
    while text.count("\n") < lines:
        body = faulty[text.count("\ndef experiment_") % len(faulty)].read_text()
        text += f"\n\ndef experiment_{len(text)}():\n" + re.sub(r"(?m)^(?=.)", "    ", body)
    return "import torch\n" + text


def long_function(steps: int) -> str:
    step = "        y{0} = model(x + {0})\n        if y{0}.mean() > 0:\n            loss = loss + y{0}.pow(2).mean()\n"
    head = "import torch\n\ndef train(model, loader):\n    total = 0\n    for x in loader:\n        loss = 0\n"
    return head + "".join(map(step.format, range(steps))) + "        loss.backward()\n        total += loss\n"


class Cases:
    def __init__(self, folder: Path, corpora: list[str], scratch: Path, preflight: str | None) -> None:
        self.folder, self.corpora, self.scratch, self.preflight = folder, corpora, scratch, preflight

    @cached_property
    def corpus(self) -> Path:
        return corpus(self.folder, "libraries")

    @cached_property
    def scripts(self) -> dict[str, Path]:
        return {kind: corpus(self.folder, name) / path for kind, (name, path) in SCRIPTS.items()}

    def write(self, name: str, text: str) -> Path:
        path = Path(tempfile.mkdtemp(dir=self.scratch), name)
        path.write_text(text)
        return path

    @cached_property
    def cold(self) -> Run:
        return run(COLD, self.corpus)

    def peers(self) -> Iterator[Row]:
        if self.preflight is None:
            sys.exit("torch-preflight is not on PATH: install 0.5.0, or give --preflight")
        peer = [self.preflight, "check", "--select", "TG001,TG002", "-j", "1"]
        for name in self.corpora:
            code, (times, share) = corpus(self.folder, name), (12, 0.3) if name == "libraries" else (10, 0.4)
            turns = {3.0: peer, 0.5: COLD, 0.9: PLAIN_FLAKE8, 1.4: FLAKE8}
            theirs, ours, plain, plugged = in_turns(*((command, code, turn) for turn, command in turns.items()))
            ratio, added = theirs.cpu / ours.cpu, plugged.cpu / plain.cpu - 1
            measured = f"{ratio:.1f} times ({ours.cpu:.1f} s, {theirs.cpu:.0f} s)"
            yield f"{name}, cold, one process", f"{times} times torch-preflight", measured, ratio >= times
            measured = f"adds {added:.0%} ({plain.cpu:.0f} s, {plugged.cpu:.0f} s)"
            yield f"{name}, inside flake8", f"adds at most {share:.0%}", measured, added <= share
            differing = places(plugged) ^ places(ours) | places(plain)
            yield f"{name}, flake8 and the command line", "agree", f"{len(differing)} findings differ", not differing

    def processes(self) -> Iterator[Row]:
        both = [*TORCHLINT, "--no-cache", "--jobs", "2"]
        # The control: cores that share hardware give less than twice the work, whatever the program does.
        side_by_side = ["sh", "-c", '"$@" & "$@"; wait', "sh", *COLD]
        jobs = [(COLD, self.corpus, 0.35), (both, self.corpus, 0.2), (side_by_side, self.corpus, 0.38)]
        rounds = [in_turns(*jobs) for _ in range(ROUNDS)]
        ratios = [one.wall / two.wall for one, two, _ in rounds]
        ceiling = statistics.median(2 * one.wall / pair.wall for one, _, pair in rounds)
        measured = f"{spread(ratios, 2)}, where two separate runs at once give {ceiling:.2f}"
        yield "two processes, by the clock", "1.7 times one", measured, statistics.median(ratios) >= 1.7

    def cache(self) -> Iterator[Row]:
        copy = Path(shutil.copytree(self.corpus, self.scratch / "copy"))
        os.environ["TORCHLINT_CACHE_DIR"] = str(self.scratch / "cache")
        run(TORCHLINT, copy)
        ratios: dict[str, list[float]] = {"nothing changed": [], "one file changed": []}
        for _ in range(ROUNDS):
            for name, turn in zip(ratios, (0.06, 0.1), strict=True):
                if name == "one file changed":
                    with (copy / "stable_baselines3/dqn/dqn.py").open("a") as edited:
                        edited.write("# edited\n")
                cold, again = in_turns((COLD, copy, 1), ([*TORCHLINT, "--jobs", "1"], copy, turn))
                if again.findings != cold.findings:
                    sys.exit("the cache changed a finding")
                ratios[name].append(cold.cpu / again.cpu)
        for name, each in ratios.items():
            yield f"again, {name}", "10 times cold", spread(each, 1), statistics.median(each) >= 10

    def one_script(self) -> Iterator[Row]:
        script = self.scripts["a training script"]
        plain, ours = median_cpus((PLAIN_FLAKE8, script), (COLD, script), times=11)
        yield (
            "one script, whole process",
            "at most twice flake8",
            f"{ours / plain:.1f} times ({ours:.2f} s, {plain:.2f} s)",
            ours <= 2 * plain,
        )

    def editor(self) -> Iterator[Row]:
        for kind, script in self.scripts.items():
            first, last = (statistics.median(each) * 1000 for each in zip(*edit_latencies(script, 21), strict=True))
            measured = f"{first:.0f} ms ({last:.0f} ms for the whole file)"
            yield f"server, edit to diagnostics, {kind}", "under 100 ms", measured, first < 100

    def memory(self) -> Iterator[Row]:
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            sys.exit("torch is not installed")
        peak = run(COLD, Path(spec.origin).parent).megabytes
        yield (
            "memory on torch's source",
            "under 300 MB",
            f"{peak:.0f} MB ({self.cold.megabytes:.0f} MB on the libraries)",
            peak < 300,
        )

    def scaling(self) -> Iterator[Row]:
        empty = self.write("empty.py", long_function(1))
        pairs = {
            f"a {name} ten times as long": [self.write("a.py", make(size * n)) for n in (1, 10)]
            for name, make, size in (("file", training_script, 1000), ("function", long_function, 300))
        }
        pairs["ten times the files"] = [self.copies("captum", count) for count in (1, 10)]
        for case, (small, large) in pairs.items():
            once = run(COLD, small)
            jobs = [(COLD, empty, 0.02), (COLD, small, once.cpu / 20), (COLD, large, run(COLD, large).cpu / 20)]
            rounds = [in_turns(*jobs) for _ in range(ROUNDS)]
            ratios = [(tenfold.cpu - start.cpu) / (one.cpu - start.cpu) for start, one, tenfold in rounds]
            sizes = f"{once.megabytes:.0f} MB, then {rounds[0][2].megabytes:.0f} MB"
            yield case, "at most 12 times", f"{spread(ratios, 1)}; {sizes}", statistics.median(ratios) <= 12

    def fixing(self) -> Iterator[Row]:
        """300 files stay parsed between linting and fixing, and 1,000 do not. So the second pair shows the growth."""
        for count, rounds in ((300, ROUNDS), (1000, 1)):
            ratios = [self.fixing_ratio(count) for _ in range(rounds)]
            case = f"--fix on {10 * count:,} files against {count:,}"
            yield case, "at most 12 times", spread(ratios, 1), statistics.median(ratios) <= 12

    def fixing_ratio(self, count: int) -> float:
        turns = {self.faulty_project(files): turn for files, turn in ((1, 0.02), (count, 0.1), (10 * count, 1))}
        start, one, tenfold = in_turns(*(([*COLD, "--fix"], folder, turn) for folder, turn in turns.items()))
        if any(".detach()" not in path.read_text() for folder in turns for path in folder.glob("*/*.py")):
            sys.exit("--fix left a file as it was")
        return (tenfold.cpu - start.cpu) / (one.cpu - start.cpu)

    def faulty_project(self, count: int) -> Path:
        """Each of its scripts has one safe fix, in a function of the same name."""
        root = self.write("pyproject.toml", "[tool.torchlint]\n").parent
        for number in range(count):
            script = root / f"study_{number // 50}" / f"run_{number}.py"
            script.parent.mkdir(exist_ok=True)
            script.write_text(LEAKING_SCRIPT.format(number))
        return root

    def copies(self, package: str, count: int) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for number in range(count):
            shutil.copytree(self.corpus / package, folder / str(number) / package)
        return folder


def main() -> None:
    names = ["peers", "processes", "cache", "one_script", "editor", "memory", "scaling", "fixing"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preflight", default=shutil.which("torch-preflight"))
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=CORPORA, help="for the first case")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    # pip compiles an installed package, as it has flake8, but not a checkout.
    compileall.compile_dir(FIXTURES.with_name("torchlint"), quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        cases = Cases(args.folder, args.corpora, Path(scratch), args.preflight)
        print("| case | target | measured | met |\n|---|---|---|---|")
        for name in args.only:
            for case, target, measured, is_met in getattr(cases, name)():
                print(f"| {case} | {target} | {measured} | {'yes' if is_met else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
