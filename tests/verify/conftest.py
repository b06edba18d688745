import contextlib
import json
import re
from dataclasses import replace
from textwrap import dedent

import pytest

from torchlint.cli.verify import main
from torchlint.findings.finding import Finding
from torchlint.findings.fix import Fix
from torchlint.findings.safety import Proof
from torchlint.lint import engine
from torchlint.runtime.launch import Launch, Program
from torchlint.source.edits import Edit
from torchlint.verify import command
from torchlint.verify.verifier import Verifier


@pytest.fixture
def against(runner, write_script):
    """Verify a script against itself with some of its text replaced."""

    def against(text, replacements=(), ignored=None, **options):
        repaired = text = dedent(text)
        for old, new in dict(replacements).items():
            assert old in repaired
            repaired = repaired.replace(old, new)
        launch = Launch(Program(write_script(text)), **{"timeout": 120, **options})
        return Verifier(runner, ignored=ignored and re.compile(ignored)).against(launch, write_script(repaired))

    return against


@pytest.fixture
def cli(runner, monkeypatch, capsys, tmp_path):
    """Call the command in this process, on the shared server. Returns its status, stdout and stderr."""
    monkeypatch.setattr(command, "Runner", lambda _: contextlib.nullcontext(runner))
    monkeypatch.chdir(tmp_path)

    def cli(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return cli


@pytest.fixture
def cli_json(cli):
    def cli_json(*arguments):
        status, out, _ = cli("--output-format", "json", *arguments)
        return status, json.loads(out)

    return cli_json


@pytest.fixture
def scripted_fixes(monkeypatch):
    """Make `code  # TL101 -> other code` a finding with that fix, since the real rules offer no wrong ones."""

    real_check = engine.check

    def check(text, *rest, **options):
        findings = []
        for found in re.finditer(r"(\S.*)  # (TL\d+) -> (.*)", text):
            fix = Fix("replace it", (Edit(*found.span(), found[3]),), Proof())
            findings.append(Finding(found[2], *found.span(1), f"`{found[1]}` is wrong", "", fix=fix))
        return replace(real_check("", *rest, **options), findings=findings)

    monkeypatch.setattr(engine, "check", check)
