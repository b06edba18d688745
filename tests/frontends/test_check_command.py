import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from samples import LEAK, LEAK_FIXED, LEAK_ROW, VOLATILE, notebook

from torchlint import __version__
from torchlint.cli import terminal
from torchlint.rules import RULES


def test_exit_status_tells_findings_from_none(project):
    project.write("good.py", LEAK_FIXED)
    project.write("bad.py", LEAK)
    runs = [project.run("good.py"), project.run("bad.py"), project.run(), project.run("--exit-zero")]
    assert [run.status for run in runs] == [0, 1, 1, 0]


def test_each_bad_input_gets_one_line_and_hides_no_other_file(project):
    bad = {
        "binary.py": b"\x00\x01\x02",
        "broken.py": b"def f(:\n",
        "old.py": b"print 'hi'\n",
        "tabs.py": b"if 1:\n        a = 1\n\tb = 2\n",
    }
    for name, data in bad.items():
        project.write(name, data)
    project.write("train.py", LEAK)
    run = project.run(".", "missing.py", "--fix", "--exit-zero")
    assert run.status == 2
    assert [(line.split(":")[0], line.split()[1]) for line in run.out.splitlines()] == [(name, "TL001") for name in bad]
    assert "torchlint: missing.py: No such file or directory\n" in run.err
    assert {name: (project.root / name).read_bytes() for name in bad} == bad
    assert (project.root / "train.py").read_text() == LEAK_FIXED


def test_an_unreadable_file_is_named(project, monkeypatch):
    def guarded(path, mode):
        if path.name == "secret.py":
            raise PermissionError(13, "Permission denied")
        return open(path, mode)

    project.write("secret.py", LEAK)
    project.write("train.py", LEAK)
    monkeypatch.setattr("torchlint.source.files.open", guarded, raising=False)  # no mode stops root
    run = project.run()
    assert (run.status, run.out.count("TL101")) == (2, 1)
    assert "secret.py: cannot read: Permission denied" in run.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--select", "TL1O1"], "did you mean `TL101`"),
        (["--ignore", "missing-no-grad"], "did you mean `TL401`"),
        (["--jobs", "0"], "positive"),
        (["-", "other.py"], "cannot be combined"),
        (["--fix", "--add-noqa"], "cannot be combined"),
        (["--statistics", "--output-format", "sarif"], "cannot be written"),
        (["rule", "TL4011"], "did you mean `TL401`"),
    ],
)
def test_bad_usage_is_explained(project, arguments, words):
    run = project.run(*arguments)
    assert run.status == 2
    assert words in run.err


def test_fix_is_complete_and_final(project):
    script = project.write("train.py", LEAK)
    first = project.run("--fix")
    assert (first.status, script.read_text()) == (0, LEAK_FIXED)
    assert "Fixed 1 finding in 1 file." in first.err
    written = script.stat().st_ino
    assert project.run("--fix").status == 0
    assert script.stat().st_ino == written


def test_an_unsafe_fix_needs_its_flag(project):
    script = project.write("old.py", VOLATILE)
    assert "--fix --unsafe-fixes" in project.run("--fix").err
    assert script.read_text() == VOLATILE
    assert project.run("--fix", "--unsafe-fixes").status == 0
    assert "volatile" not in script.read_text()


def test_a_read_only_file_keeps_its_finding(project):
    script = project.write("train.py", LEAK)
    script.chmod(0o444)
    run = project.run("--fix")
    assert (run.status, script.read_text()) == (2, LEAK)
    assert "TL101" in run.out
    assert "train.py: not written: it is read-only" in run.err


@pytest.mark.skipif(not shutil.which("patch"), reason="needs patch")
def test_diff_writes_nothing_and_applies_with_patch(project):
    def saved(text):
        return f"# coding: latin-1\n{text}# é".replace("\n", "\r\n").encode("latin-1")

    script = project.write("my train.py", saved(LEAK))
    run = project.run("--diff")
    assert (run.status, script.read_bytes()) == (1, saved(LEAK))
    subprocess.run(["patch", "-p0", "--binary"], input=run.stdout, check=True, capture_output=True)
    assert script.read_bytes() == saved(LEAK_FIXED)
    assert project.run("--diff").status == 0


def test_noqa_silences_a_finding_and_its_fix(project):
    text = LEAK.replace("total += loss", "total += loss  # noqa: TL101")
    script = project.write("train.py", text)
    assert (project.run("--fix").status, script.read_text()) == (0, text)


def test_add_noqa_leaves_a_clean_run(project):
    script = project.write("train.py", LEAK)
    book = project.write("n.ipynb", notebook(LEAK))
    assert project.run("--add-noqa").status == 0
    silenced = LEAK.replace("total += loss", "total += loss  # noqa: TL101")
    assert (script.read_text(), book.read_text()) == (silenced, notebook(silenced))
    assert project.found() == []


def test_stdin_is_linted_under_its_name(project):
    run = project.run("-", "--stdin-filename", "a/b.py", "--output-format", "concise", stdin=LEAK.encode())
    assert run.out.startswith(f"a/b.py:{LEAK_ROW}:5: TL101 ")


@pytest.mark.parametrize(
    ("config", "given", "returned", "status"),
    [
        ("", LEAK, LEAK_FIXED, 0),
        ("", "def f(:", "def f(:", 1),
        ("exclude = ['a']", LEAK, LEAK, 0),
        ("selct = []", LEAK, LEAK, 2),
    ],
    ids=["fixed", "broken", "excluded", "bad config"],
)
def test_fix_on_stdin_always_returns_the_source(project, config, given, returned, status):
    project.configure(config)
    run = project.run("--fix", "--force-exclude", "--stdin-filename", "a/b.py", "-", stdin=given.encode())
    assert (run.out, run.status) == (returned, status)


def test_statistics_count_by_rule(project):
    project.write("a.py", LEAK)
    project.write("b.py", LEAK)
    project.write("c.py", "(")
    assert (
        project.run("--statistics").out == "    2  TL101  graph-accumulator (2 fixable)\n    1  TL001  syntax-error\n"
    )
    rows = json.loads(project.run("--statistics", "--output-format", "json").out)
    assert [(row["code"], row["count"]) for row in rows] == [("TL101", 2), ("TL001", 1)]


def test_rule_lists_and_explains(project):
    assert [line.split()[0] for line in project.run("rule").out.splitlines()] == list(RULES)
    assert project.run("rule", "tl101").out == project.run("rule", "graph-accumulator").out == RULES["TL101"].page


def test_python_m_is_the_same_command(project):
    assert project.python("-m", "torchlint", "--version").out == f"torchlint {__version__}\n"


def test_python_m_imports_no_file_of_the_folder_that_it_lints(project):
    project.write("train.py", LEAK)
    for name in ("argparse", "libcst", "random"):
        project.write(f"{name}.py", "open('ran', 'w')\n")
    assert "TL101" in project.python("-m", "torchlint").out
    assert not os.path.exists("ran")


def test_a_closed_pipe_is_quiet_and_loses_no_fix(project):
    script = project.write("train.py", LEAK)
    project.write("broken.py", "(")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "torchlint", "--fix"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr, script.read_text()) == (141, b"", LEAK_FIXED)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_colour_needs_a_terminal_and_no_no_color(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert terminal.style_for(Terminal()).colour
    assert not terminal.style_for(io.StringIO()).colour
    monkeypatch.setenv("NO_COLOR", "1")
    assert not terminal.style_for(Terminal()).colour


def test_progress_shows_only_once_a_run_is_long(monkeypatch):
    now, screen = 0, Terminal()
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    progress = terminal.Progress(screen)
    progress.update(1, 9)
    assert screen.getvalue() == ""
    now = 5
    progress.update(2, 9)
    assert screen.getvalue() == "\rLinted 2 of 9 files"
