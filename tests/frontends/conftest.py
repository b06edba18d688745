import io
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from torchlint.cli import main
from torchlint.lint import engine
from torchlint.project.view import Project as ProjectView


@dataclass
class Run:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def err(self):
        return self.stderr.decode()


class Project:
    """A folder that is the working directory, and the commands run in it."""

    def __init__(self, root, capture, monkeypatch):
        self.root = root
        self._capture = capture
        self._monkeypatch = monkeypatch

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, lines, folder="."):
        self.write(f"{folder}/pyproject.toml", f"[tool.torchlint]\n{lines}\n")

    def run(self, *arguments, stdin=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as leaving:
            status = leaving.code
        return Run(status, *self._capture.readouterr())

    def python(self, *arguments, stdin=b""):
        done = subprocess.run([sys.executable, *arguments], input=stdin, capture_output=True)
        return Run(done.returncode, done.stdout, done.stderr)

    def json(self, *arguments):
        run = self.run("--output-format", "json", *arguments)
        assert run.status in (0, 1), run.err
        return json.loads(run.stdout)

    def found(self, *arguments):
        return [
            (Path(item["filename"]).relative_to(self.root).as_posix(), item["code"]) for item in self.json(*arguments)
        ]

    def files_with_findings(self, *arguments):
        return [name for name, _ in self.found(*arguments)]


@pytest.fixture
def project(tmp_path, capsysbinary, monkeypatch):
    root = tmp_path.resolve() / "my project"
    (root / ".git").mkdir(parents=True)
    monkeypatch.chdir(root)
    monkeypatch.delenv("TORCHLINT_CACHE_DIR", raising=False)
    monkeypatch.delenv("TORCHLINT_DEBUG", raising=False)
    project = Project(root, capsysbinary, monkeypatch)
    project.configure("")
    return project


@pytest.fixture
def checked_names(monkeypatch):
    """The name of each file that reaches the engine in this process."""
    names, check = [], engine.check

    def counting(text, path, *rest, **options):
        names.append(path.name)
        return check(text, path, *rest, **options)

    monkeypatch.setattr(engine, "check", counting)
    return names


@pytest.fixture
def engine_finds(monkeypatch):
    """Stands in for the rules, to reach what no sound rule does: takes a function from a text to its findings."""

    def install(findings_of):
        def check(text, path, workspace, *_, **__):
            return engine.Checked(findings_of(text), ProjectView(workspace, None, text), 0)

        monkeypatch.setattr(engine, "check", check)

    return install
