"""Searches of a project find every file, and say when they may not have."""

import json
import os

import pytest

from torchlint.project import roots, workspace
from torchlint.project.view import Project
from torchlint.project.workspace import Workspace, index_of


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell, "outputs": ["target"]} for cell in cells]})


@pytest.fixture
def project(tmp_path):
    def make(files, text=""):
        for name, content in {"pyproject.toml": "", "main.py": "", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content, encoding="utf-8")
        return Project(Workspace(), str(tmp_path / "main.py"), text)

    return make


def names(paths):
    return [os.path.basename(path) for path in paths]


@pytest.mark.parametrize(
    "text",
    [
        *("target()", "a.target", "f(target=1)", "from a import target as b", "import a.target", "def target(): pass"),
        *("def f(x: target): pass", "x = 'a.target'", r"x = 'a\ntarget'", "x = 'a—target'", "x = f'{a} target'"),
    ],
)
def test_a_word_is_found_wherever_code_can_name_it(project, text):
    found = project({"other.py": text}).files_naming("target")
    assert (names(found.paths), found.is_complete) == (["other.py"], True)


@pytest.mark.parametrize("text", ["# target", '"""target"""', 'def f():\n    "target"', "targets = 1"])
def test_prose_names_nothing(project, text):
    found = project({"other.py": text}).files_naming("target")
    assert (found.paths, found.is_complete) == ((), True)


def test_every_folder_counts_but_environments_and_caches(project):
    inside = ["tests/a.py", "dist/b.py", "build/c.py", ".scripts/d.py"]
    outside = ["env/lib/e.py", ".git/f.py", ".ipynb_checkpoints/g.py"]
    files = {**dict.fromkeys(inside + outside, "target()"), "env/pyvenv.cfg": ""}
    files |= {"h.ipynb": notebook("%matplotlib inline", "x = 1\ntarget()"), "i.ipynb": notebook("x = 1")}
    assert sorted(names(project(files).files_naming("target").paths)) == ["a.py", "b.py", "c.py", "d.py", "h.ipynb"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("old.py", "print target"), ("cut.ipynb", notebook("target(")), ("long.py", "target()\n" * 200)],
)
def test_a_file_that_cannot_be_read_leaves_only_searches_for_its_words_incomplete(project, monkeypatch, name, text):
    monkeypatch.setattr(workspace, "MAX_NEIGHBOUR_CHARACTERS", 1000)
    view = project({name: text})
    assert names(view.files_naming("target").unread) == [name]
    assert view.files_naming("other").is_complete


def test_a_project_past_the_limit_is_incomplete(project, monkeypatch):
    monkeypatch.setattr(roots, "MAX_FILES", 2)
    view = project({"a.py": "", "b.py": "", "c.py": ""})
    assert not view.files_naming("target").is_complete


def test_unsaved_text_stands_for_its_file(project):
    view = project({"main.py": "import saved"}, "import unsaved.part")
    assert view.files_naming("saved").paths == ()
    assert view.files_naming("unsaved").paths == (view.path,)


def test_imports_are_found_at_any_depth(project, tmp_path):
    view = project(
        {"a.py": "from . import b\ndef f():\n    try:\n        from timm.models import x\n    finally: pass"}
    )
    assert view.index(str(tmp_path / "a.py")).imported_modules == ["timm.models"]


def test_an_answer_is_forgotten_when_a_comment_becomes_code(project, tmp_path):
    view = project({"a.py": "# import target", "b.py": ""})
    for name in ("a.py", "b.py"):
        files = Workspace()
        view = Project(files, view.path)
        before = view.files_naming("target")
        assert Workspace().still_holds(view.dependencies)
        (tmp_path / name).write_text(f"import target, {name[0]}")
        files.forget(tmp_path / name)
        assert not files.still_holds(view.dependencies)
        assert Project(files, view.path).files_naming("target") != before


@pytest.mark.parametrize(
    ("use", "using", "other"),
    [
        ("attribute", "a.target()", "a = target()"),
        ("value", "f(target)", "target()"),
        ("imported", "import a.target.b", "a.target.b"),
        ("imported", "from a.\\\n  target import b", "a.target.b"),
        ("imported", "from a import (\n  target,\n)", "import targets\ntarget"),
        ("borrowed", "from a import *\ntarget()", "from a import *\ndef target(): pass"),
        ("borrowed", "from a import *\ndef target(): b.target()", "import a\ntarget()"),
    ],
)
def test_a_shared_search_follows_a_file_that_changes(project, tmp_path, use, using, other):
    path, files = project({"a.py": other, "b.py": other}).path, Workspace()
    for text, expected in ((other, []), (using, [str(tmp_path / "a.py")]), (other, [])):
        earlier = Project(files, path)
        was_the_same = earlier.candidates("target", use) == expected
        (tmp_path / "a.py").write_text(text)
        files.forget(tmp_path / "a.py")
        assert Project(files, path).candidates("target", use) == expected
        assert files.still_holds(earlier.dependencies) == was_the_same
        assert Workspace().still_holds(earlier.dependencies) == was_the_same


def test_the_index_has_what_each_function_calls_and_assigns():
    file = index_of(
        "class A:\n"
        "    @torch.no_grad()\n"
        "    def f(self, x):\n"
        "        'backward'\n"
        "        self.a, b = self.heads[0](x).detach()  # backward()\n"
        "        for y in x:\n"
        "            b += g(y)\n"
        "if True:\n"
        "    def h(): pass\n"
        "    run()\n"
    )
    method, function = file.functions
    assert (method.owner.name, method.decorators, function.owner) == ("A", {"no_grad"}, None)
    assert method.callees == {"torch.no_grad", "self.heads[]", "self.heads[]().detach", "g"}
    assert (method.repeated.called, len(method.writes), file.top.called) == ({"g"}, 3, {"run"})
    assert not file.has("backward")
