"""Makes claims about a program without any rule, applies their edits, and runs the program before and after.

`python tests/proofs/claims.py SCRIPT...` tries every claim that can be made of each script, and prints those that are
proved although the edit changes what the script does.
"""

import ast
import contextlib
import io
import os
import re
import sys
import tempfile
import warnings
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from runpy import run_path

import torch

from torchlint.findings.safety import Claim, Detached, GradOff, Proof
from torchlint.project.view import Project
from torchlint.project.workspace import Workspace
from torchlint.proofs.prover import Prover

_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


@dataclass
class Edited:
    claim: Claim
    text: str
    row: int


def _offsets(text, node):
    starts = [0, *accumulate(map(len, text.splitlines(keepends=True)))]
    return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset


def grad_off(text, node, unless=None):
    lines, indent = text.splitlines(keepends=True), " " * node.col_offset
    first, last = node.lineno - 1, node.end_lineno
    if isinstance(node, ast.FunctionDef):
        lines.insert(first, f"{indent}@torch.no_grad()\n")
    else:
        switch = f"set_grad_enabled(bool({unless}))" if unless else "no_grad()"
        lines[first:last] = [f"{indent}with torch.{switch}:\n", *(f"    {line}" for line in lines[first:last])]
    return Edited(GradOff((_offsets(text, node),), unless), "".join(lines), node.lineno)


def detached(text, node):
    start, end = _offsets(text, node)
    return Edited(Detached(((start, end),)), f"{text[:start]}({text[start:end]}).detach(){text[end:]}", node.lineno)


def marked(text):
    """The claim of a line that ends in `# grad off`, `# grad off unless TEST` or `# detach EXPRESSION`."""
    found = re.search(r"# (?:grad off(?: unless (.+))?|detach (.+))$", text, re.MULTILINE)
    row = text.count("\n", 0, found.start()) + 1
    on_row = [node for node in ast.walk(ast.parse(text)) if getattr(node, "lineno", 0) == row]
    if found[2] is None:
        return grad_off(text, next(node for node in on_row if isinstance(node, ast.stmt)), found[1])
    read = [
        node for node in on_row if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", 0), ast.Store)
    ]
    return detached(text, [node for node in read if ast.unparse(node) == found[2]][-1])


def every_claim(text):
    lines = text.splitlines()
    for node in ast.walk(ast.parse(text)):
        is_block = isinstance(
            node, ast.FunctionDef | ast.For | ast.While | ast.Assign | ast.AugAssign | ast.Expr | ast.Return
        )
        if is_block and not lines[node.lineno - 1][: node.col_offset].strip():
            has_call = any(isinstance(each, ast.Call | ast.BinOp) for each in ast.walk(node))
            yield from [grad_off(text, node)] if has_call else []
        operands = node.args if isinstance(node, ast.Call) else []
        operands = [node.value] if isinstance(node, ast.AugAssign | ast.Assign | ast.Return) else operands
        for operand in operands:
            if isinstance(operand, ast.Name | ast.Call | ast.Subscript | ast.Attribute | ast.BinOp):
                yield detached(text, operand)


def write(folder, files):
    for name, text in {"pyproject.toml": "", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def prove(files, claim, linted="main.py"):
    with tempfile.TemporaryDirectory() as folder:
        write(root := Path(folder).resolve(), files)
        return Prover(Project(Workspace(), str(root / linted), files[linted])).prove(claim)


def outcome(files):
    """What `main.py` prints or raises, and the weights and gradients of the modules that it leaves in variables.

    Files under `site-packages/` stand for installed packages.
    """
    loaded, path, printed = set(sys.modules), list(sys.path), io.StringIO()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")
        write(Path(folder), files)
        sys.path[:0] = [folder, os.path.join(folder, "site-packages")]
        torch.manual_seed(0)
        home = os.getcwd()
        try:
            os.chdir(folder)
            with contextlib.redirect_stdout(printed):
                names = run_path(os.path.join(folder, "main.py"), run_name="__main__")
        except Exception as error:
            return f"raises {type(error).__name__}: {error}"
        finally:
            os.chdir(home)
            sys.path[:] = path
            for name in set(sys.modules) - loaded:
                if folder in str(
                    getattr(sys.modules[name], "__path__", None) or sys.modules[name].__dict__.get("__file__")
                ):
                    del sys.modules[name]
    for module in (each for each in names.values() if isinstance(each, torch.nn.Module)):
        for tensor in (*module.state_dict().values(), *(each.grad for each in module.parameters())):
            print(None if tensor is None else tensor.double().abs().sum().item(), file=printed)
    return re.sub(r",\s+(grad_fn=<\w+>|requires_grad=True)", "", printed.getvalue())


def is_same(before, after):
    """Up to rounding."""
    pairs = zip(map(float, _NUMBER.findall(before)), map(float, _NUMBER.findall(after)), strict=False)
    is_close = all(abs(one - other) <= 1e-4 * max(abs(one), 1) for one, other in pairs)
    return is_close and _NUMBER.sub("0", before).split() == _NUMBER.sub("0", after).split()


def wrong_proofs(files, linted="main.py"):
    """How many claims are proved, and those of them whose edit changes the outcome."""
    before = outcome(files)
    proved = [each for each in every_claim(files[linted]) if isinstance(prove(files, each.claim, linted), Proof)]
    runs = [] if before.startswith("raises") else proved
    return len(runs), [each for each in runs if not is_same(before, outcome({**files, linted: each.text}))]


if __name__ == "__main__":
    total = 0
    for script in sys.argv[1:]:
        source = "import torch\n" + Path(script).read_text()
        count, wrong = wrong_proofs({"main.py": source})
        total += count
        for each in wrong:
            print(f"{script}:{each.row - 1}: {type(each.claim).__name__} is proved, and changes the outcome")
    print(f"{total} claims were proved and run")
