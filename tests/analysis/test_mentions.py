"""The search for the functions that use a name."""

import pytest
from marked import assert_marked

from torchlint.lint import engine
from torchlint.project.roots import list_files
from torchlint.project.text_filters import may_call, may_follow, may_import, may_take_as_value
from torchlint.project.word_filter import WordFilter
from torchlint.project.workspace import Workspace

SCORER = """
import torch


def predict(model, x):
    model.eval()
    return model(x)  # expect: TL401


def score(model, loader):
    return [predict(model, x).argmax(1).tolist() for x in loader]
"""


@pytest.mark.parametrize("gap", ["", " ", "\\\n  ", "\n  ", "  # why\n  ", "\n" + "# why\n" * 100])
def test_the_filter_never_rules_out_a_real_attribute(gap):
    assert may_follow(f"(a.{gap}run())", "run", ".")
    assert may_call(f"(a.run{gap}())", "run")
    assert may_import(f"from a import ({gap}b as c,{gap}run{gap})", "run")
    assert all(may_take_as_value(f"(a.run{gap}{after})", "run") for after in ("", ", b", " if b else c", " or b"))


def test_the_filter_finds_who_names_each_of_many_files_and_follows_a_change(tmp_path):
    paths = [tmp_path / f"run_{number}.py" for number in range(300)]
    for number, path in enumerate(paths):
        path.write_text(f"import run_{(number + 1) % 300}\n")
    words = WordFilter(list_files(str(tmp_path)), {})
    assert [words.holding(path.stem) for path in paths] == [[str(paths[number - 1])] for number in range(300)]
    paths[0].write_text("import run_299\n")
    assert words.update(str(paths[0]))
    assert words.holding("run_1") == []
    assert words.holding("run_299") == [str(paths[0]), str(paths[298])]


def test_a_result_rests_on_no_script_that_only_names_its_functions_alike(tmp_path):
    paths = [tmp_path / f"run_{number}.py" for number in range(3)]
    for path in paths:
        path.write_text(SCORER)
    checked = engine.check(SCORER, paths[0], Workspace())
    paths[1].write_text(SCORER + "score(net, batches)\n")
    assert [finding.code for finding in checked.findings] == ["TL401"]
    assert Workspace().still_holds(checked.project.dependencies)
    paths[1].write_text("from run_0 import score\nscore(net, batches)\n")
    assert not Workspace().still_holds(checked.project.dependencies)


def test_the_filter_rules_out_other_uses():
    assert not may_follow("x = 1\ndef run(): a.run_all(); run()", "run", ".")
    assert not may_call("a.run.b(); rerun()", "run")
    assert not may_import("import a, b\nfrom c import (run_all)\nimport d\ndef run(): e(f, run)", "run")
    assert may_import("# import (\nfrom a import b, \\\n  run", "run")
    assert not may_take_as_value('def run(a):\n    "Do a run of it."\n    a.run(rerun)', "run")


def test_comments_do_not_count_as_callers():
    others = "".join(f"\n\ndef helper_{n}():\n    pass  # unlike predict(), does nothing\n" for n in range(20))
    assert_marked(others + SCORER)
