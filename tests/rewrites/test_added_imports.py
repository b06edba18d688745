import pytest
from rewriting_harness import findings, fixed, program

EVALUATE = """

def evaluate(model, loader):
    model.eval()
    return sum((model(x).argmax(1) == y).sum().item() for x, y in loader){}
"""


def test_an_import_goes_with_the_others_after_the_lines_that_set_them_up():
    head = "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'\n{}from torch import nn\n"
    assert fixed(head.format("") + EVALUATE.format(""), "TL401").startswith(head.format("import torch\n"))


def test_torch_from_a_star_import_is_not_imported_again():
    after = fixed("from common import *\n" + EVALUATE.format(" / torch.ones(1)"), "TL401")
    assert "torch.no_grad()" in after
    assert "import torch" not in after


def test_a_star_import_below_the_function_does_not_serve_its_decorator():
    text = f"from torch import nn\n{EVALUATE.format(' / torch.ones(1)')}\nfrom common import *\n"
    assert fixed(text, "TL401").startswith("import torch\n")


@pytest.mark.parametrize("ending", ["\n    import torch.onnx", "\n    if loader:\n        import torch.onnx"])
def test_torch_is_not_used_above_the_functions_own_import(ending):
    assert [each.fix for each in findings(program(EVALUATE.format(ending)))] == [None]


def test_torch_is_used_below_the_functions_own_import():
    text = program(EVALUATE.format("").replace("    model.eval()", "    import torch.onnx\n    model.eval()"))
    assert "torch.no_grad()" in fixed(text, "TL401")


def test_a_method_named_torch_is_not_taken_for_the_package():
    method = EVALUATE.format("").replace("(model,", "(self, model,").replace("\n", "\n    ")
    text = program(f"class Scores:\n    def torch(self):\n        return self.values{method}")
    assert [each.fix for each in findings(text)] == [None]


OTHER_MEANINGS = {
    "a loop's variable": "for T in (1, 2):\n    pass\n",
    "a global": "def calibrate():\n    global T\n    T = 2\n",
    "a deleted name": "del T\n",
    "an error": "try:\n    pass\nexcept OSError as T:\n    pass\n",
    "a function": "def T(x):\n    return x\n",
    "another import": "import torchvision.transforms as T\n",
    "a star import": "from config import *\n",
}


@pytest.mark.parametrize("other", OTHER_MEANINGS.values(), ids=OTHER_MEANINGS)
def test_an_alias_with_another_meaning_is_not_used(other):
    after = fixed(f"import torch as T\n{other}{EVALUATE.format('')}", "TL401")
    assert "import torch\n" in after
    assert "@torch.no_grad()" in after


def test_a_member_that_is_imported_again_is_not_used():
    text = f"from torch import no_grad\nfrom options import no_grad\n{EVALUATE.format('')}"
    assert "@torch.no_grad()" in fixed(text, "TL401")


@pytest.mark.parametrize(("member", "spelt"), [("T = 2.0", "torch"), ("def scale(self):\n        T = 2.0", "T")])
def test_a_decorator_avoids_an_alias_that_its_class_hides(member, spelt):
    method = EVALUATE.format("").replace("(model,", "(self, model,").replace("\n", "\n    ")
    assert f"@{spelt}.no_grad()" in fixed(f"import torch as T\nclass Scores:\n    {member}{method}", "TL401")


def test_torch_is_not_used_above_a_scripts_import():
    text = "from torch import nn\nnet = nn.Linear(2, 2).eval()\nfor x in data:\n    print(net(x).argmax().item())\n"
    assert [each.fix for each in findings(text + "import torch\n")] == [None]
