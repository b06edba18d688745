"""Which file an import means, and who imports the linted one, depend on the layout and on how a program is started."""

import json

import claims
import pytest

from torchlint.findings.safety import Proof
from torchlint.project.view import Project
from torchlint.project.workspace import Workspace
from torchlint.proofs.prover import Prover

SCORE = "def score(net):  # grad off\n    return net(torch.ones(4)).sum().item()\n"
PLAIN = "import torch\ndef Net():\n    return torch.nn.Linear(4, 4)\n"
FORCES = """import torch
class Net(torch.nn.Module):
    def forward(self, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(x.pow(2).sum(), x)[0]
"""
TRAIN = f"import torch\nfrom model import Net\n{SCORE}print(score(Net()))\n"
ENGINE = f"import torch\n{SCORE}if __name__ == '__main__':\n    print(score(torch.nn.Linear(4, 4)))\n"
REGISTRY = f"{PLAIN}MODELS = {{'plain': Net}}\n"
FROM_REGISTRY = f"import sys, torch\nfrom registry import MODELS\n{SCORE}print(score(MODELS[sys.argv[1]]()))\n"


def user(statement, model):
    return f"{statement}\n{model}print(score(Net()))\n"


def entry(model):
    return f"from registry import MODELS\n{model}MODELS['other'] = Net\n"


def notebook(cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})


def is_proved(folder, files):
    claims.write(folder, files)
    name, text = next((name, text) for name, text in files.items() if "# grad off" in text)
    return isinstance(Prover(Project(Workspace(), str(folder / name), text)).prove(claims.marked(text).claim), Proof)


# Each makes a project in which `model` may be the one that is scored.
LAYOUTS = {
    "a script in a package": lambda model: {
        "model.py": PLAIN,
        "pinn/__init__.py": "",
        "pinn/model.py": model,
        "pinn/train.py": TRAIN,
    },
    "a script that is run as a module": lambda model: {
        "model.py": model,
        "scripts/model.py": PLAIN,
        "scripts/train.py": TRAIN,
    },
    "a folder that is put first": lambda model: {
        "model.py": PLAIN,
        "vendor/model.py": model,
        "train.py": f"import sys\nsys.path.insert(0, 'vendor')\n{TRAIN}",
    },
    "a folder that a helper puts first": lambda model: {
        "model.py": PLAIN,
        "vendor/model.py": model,
        "paths.py": "import sys as system\nsystem.path.insert(0, 'vendor')\n",
        "train.py": f"import paths\n{TRAIN}",
    },
    "an importer beside a file of the same name": lambda model: {
        "engine.py": "",
        "src/__init__.py": "",
        "src/engine.py": ENGINE,
        "src/train.py": user("from engine import score", model),
    },
    "an importer that adds the folder": lambda model: {
        "engine.py": "",
        "lib/engine.py": ENGINE,
        "runs/train.py": user("import sys\nsys.path.append('lib')\nfrom engine import score", model),
    },
    "an importer whose helper adds the folder": lambda model: {
        "engine.py": "",
        "lib/engine.py": ENGINE,
        "tools/_init_paths.py": "import sys\nsys.path.insert(0, 'lib')\n",
        "tools/train.py": user("import _init_paths\nfrom engine import score", model),
    },
    "an entry from an added folder": lambda model: {
        "registry.py": REGISTRY,
        "extensions/extra.py": entry(model),
        "train.py": f"import sys\nsys.path.append('extensions')\nimport extra\n{FROM_REGISTRY}",
    },
    "an entry from a listed submodule": lambda model: {
        "registry.py": REGISTRY,
        "models/__init__.py": "__all__ = ['extra']\n",
        "models/extra.py": entry(model),
        "train.py": f"from models import *\n{FROM_REGISTRY}",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("model", "is_safe"), [(PLAIN, True), (FORCES, False)], ids=["plain", "forces"])
def test_every_file_that_an_import_may_mean_is_followed(tmp_path, layout, model, is_safe):
    assert is_proved(tmp_path, layout(model)) == is_safe


def test_a_file_of_the_same_name_in_another_folder_costs_no_proof(tmp_path):
    assert is_proved(tmp_path, {"a/model.py": PLAIN, "a/train.py": TRAIN, "b/model.py": FORCES})


@pytest.mark.parametrize(
    ("change", "is_safe"),
    [
        ("sys.path.insert(0, '../upstream')", False),
        ("sys.path.insert(0, '/content/drive/MyDrive/code')", False),
        ("sys.path.insert(0, os.environ['CODE'])", False),
        ("sys.path.insert(0, 'env/site-packages')", False),
        ("sys.path.insert(0, os.path.join(os.path.dirname(__file__), '..', 'upstream'))", False),
        ("sys.path.insert(0, str(Path(__file__).resolve().parents[1] / 'upstream'))", False),
        ("sys.path = ['../upstream'] + sys.path", False),
        ("sys.path[:0] = ['../upstream']", False),
        ("code = 'lib'\ncode = '../upstream'\nsys.path.insert(0, code)", False),
        ("code = 'lib'\ndef add(code):\n    sys.path.insert(0, code)\nadd('../upstream')", False),
        ("os.chdir('../upstream')\nsys.path.insert(0, '.')", False),
        ("os.chdir('../tools')\nsys.path.insert(0, 'lib')", False),
        ("sys.path.insert(0, '/'.join(['..', 'upstream']))", False),
        ("sys.path.insert(0, 'lib')", True),
        ("sys.path.insert(0, '../tools')", True),
        ("sys.path.append(os.getcwd())", True),
        ("sys.path.append(os.path.dirname(os.path.abspath(__file__)) + '/lib')", True),
        ("ROOT = Path(__file__).parent\nif str(ROOT) not in sys.path:\n    sys.path.append(str(ROOT))", True),
    ],
)
def test_a_folder_outside_the_project_may_have_a_module_of_the_same_name(tmp_path, change, is_safe):
    claims.write(tmp_path, {"upstream/model.py": FORCES, "tools/lib/model.py": FORCES})
    files = {"model.py": PLAIN, "lib/data.py": "", "env/site-packages/model.py": FORCES}
    files["train.py"] = f"import os, sys\nfrom pathlib import Path\n{change}\n{TRAIN}"
    assert is_proved(tmp_path / "repo", files) == is_safe


@pytest.mark.parametrize(("folder", "is_safe"), [("../upstream", False), ("lib", True)])
def test_the_last_of_many_changes_to_the_path_counts(tmp_path, folder, is_safe):
    claims.write(tmp_path, {"upstream/model.py": FORCES})
    folders = {f"helper_{number}": "lib" for number in range(20)} | {"last": folder}
    files = {f"{name}.py": f"import sys\nsys.path.insert(0, {added!r})\n" for name, added in folders.items()}
    files |= {"model.py": PLAIN, "lib/data.py": "", "train.py": f"import {', '.join(folders)}\n{TRAIN}"}
    assert is_proved(tmp_path / "repo", files) == is_safe


@pytest.mark.parametrize(("folder", "is_safe"), [("../upstream", False), ("/content/code", False), ("lib", True)])
def test_a_notebook_may_move_out_of_the_project(tmp_path, folder, is_safe):
    claims.write(tmp_path, {"upstream/model.py": FORCES})
    cells = [f"%cd {folder}", "from model import Net\nfrom engine import score\nprint(score(Net()))"]
    files = {"model.py": PLAIN, "lib/data.py": "", "engine.py": ENGINE, "look.ipynb": notebook(cells)}
    assert is_proved(tmp_path / "repo", files) == is_safe


@pytest.mark.parametrize("marker", ["setup.py", ".git"])
@pytest.mark.parametrize(
    ("name", "statement", "is_safe"),
    [
        ("main.py", "from vendor.engine import score", False),
        ("main.py", "from scores import score", True),
        ("other/main.py", "from vendor.engine import score", False),
        ("other/main.py", "from engine import score", True),
    ],
)
def test_the_project_around_a_vendored_one_may_import_it(tmp_path, marker, name, statement, is_safe):
    files = {f"vendor/{marker}": "", f"other/{marker}": "", "vendor/engine.py": ENGINE, name: user(statement, FORCES)}
    assert is_proved(tmp_path, files) == is_safe


@pytest.mark.parametrize(("target", "is_safe"), [("mlp", False), ("mlp/engine.py", False), ("mlp_data", True)])
def test_a_link_gives_a_file_other_importers(tmp_path, target, is_safe):
    (tmp_path / "mlp_data").mkdir()
    link, module = ("shared.py", "shared") if target.endswith(".py") else ("shared", "shared.engine")
    (tmp_path / link).symlink_to(target)
    files = {"mlp/engine.py": ENGINE, "mlp_data/engine.py": "", "main.py": user(f"from {module} import score", FORCES)}
    assert is_proved(tmp_path, files) == is_safe


def test_a_link_that_nothing_imports_costs_no_proof(tmp_path):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/engine.py").symlink_to("../engine.py")
    assert is_proved(tmp_path, {"engine.py": ENGINE, "main.py": user("from engine import score", PLAIN)})


@pytest.mark.parametrize(("module", "is_safe"), [("repo.engine", False), ("engine", True)])
def test_a_script_beside_a_clone_may_import_from_it(tmp_path, module, is_safe):
    (tmp_path / "main.py").write_text(user(f"from {module} import score", FORCES))
    assert is_proved(tmp_path / "repo", {"engine.py": ENGINE}) == is_safe


@pytest.mark.parametrize(
    ("loading", "is_safe"),
    [
        ("score = importlib.import_module('engine').score", False),
        ("path = 'engine.py'\nscore = runpy.run_path(path)['score']", False),
        ("score = importlib.import_module('metrics').score\nprint('engine')", True),
    ],
)
def test_a_script_that_is_loaded_by_its_name_may_be_given_any_model(tmp_path, loading, is_safe):
    files = {"engine.py": ENGINE, "main.py": user(f"import importlib, runpy\n{loading}", FORCES)}
    assert is_proved(tmp_path, files) == is_safe


@pytest.mark.parametrize(("model", "is_safe"), [(PLAIN, True), (FORCES, False)], ids=["plain", "forces"])
@pytest.mark.parametrize(
    "source",
    [
        "%cd vendor\n#\nfrom model import Net",
        "%run vendor/extra.py\n#\nfrom registry import MODELS\nNet = MODELS['other']",
    ],
    ids=["cd", "run"],
)
def test_a_magic_may_change_what_a_notebook_imports(tmp_path, source, model, is_safe):
    cells = [*source.split("\n#\n"), "from engine import score\nprint(score(Net()))"]
    files = {"model.py": PLAIN, "vendor/model.py": model, "registry.py": REGISTRY.replace("plain", "other")}
    files |= {"vendor/extra.py": entry(model), "engine.py": ENGINE, "look.ipynb": notebook(cells)}
    assert is_proved(tmp_path, files) == is_safe
