"""Code that runs by way of a table, a closure or a long chain of callers."""

import itertools

import pytest
from marked import assert_marked, assert_project_marked

PREDICT = """
import torch

{decorator}
def predict(model, loader):
    return [model(x).argmax(1).tolist() for x in loader]{marker}
"""
DISPATCHERS = {
    "a table": "TASKS = {'a': predict}\ndef run(task, model, loader):\n    return TASKS[task](model, loader)\n",
    "an attribute": "class Runner:\n    def __init__(self):\n        self.score = predict\n",
}
FACTORY = """
import torch
from torch import nn

def make_scorer(model):
    def score(loader):
        model.eval()
        return sum(model(x).argmax(1).sum().item() for x in loader){marker}
    return score

score = make_scorer(nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 2)))
with {block}:
    print(score(torch.load("batches")))
"""
EXPECT = "  # expect: TL401"


@pytest.mark.parametrize("dispatcher", DISPATCHERS.values(), ids=list(DISPATCHERS))
def test_the_project_may_call_what_it_keeps_with_grad_off(dispatcher):
    assert_marked(PREDICT.format(decorator="", marker="") + dispatcher)


def test_a_registry_may_call_with_grad_off():
    assert_marked(PREDICT.format(decorator="@TASKS.register('a')", marker=""))


def test_a_library_leaves_grad_on():
    assert_marked(PREDICT.format(decorator="", marker=EXPECT) + "import threading\nthreading.Timer(1, predict)\n")


@pytest.mark.parametrize(("decorator", "marker"), [("@torch.no_grad()", ""), ("", EXPECT)])
def test_a_caller_five_calls_up_decides(tmp_path, decorator, marker):
    chain = ["predict", "one", "two", "three", "four"]
    helpers = "".join(
        f"def {outer}(model, loader):\n    return {inner}(model, loader)\n"
        for inner, outer in itertools.pairwise(chain)
    )
    top = f"import torch\nfrom chain import four\n{decorator}\ndef main(model, loader):\n    four(model, loader)\n"
    assert_project_marked(tmp_path, {"chain.py": PREDICT.format(decorator="", marker=marker) + helpers, "top.py": top})


@pytest.mark.parametrize(("block", "marker"), [("torch.no_grad()", ""), ("open('log')", EXPECT)])
def test_a_returned_closure_is_judged_where_it_is_called(block, marker):
    assert_marked(FACTORY.format(block=block, marker=marker))


@pytest.mark.parametrize(
    "store", ["kept.setdefault(name, []).append(output)  # expect: TL102", "kept[name] = output"], ids=["all", "last"]
)
def test_a_hook_from_a_factory_leaks_if_it_keeps_every_output(store):
    assert_marked(f"""
        import torch
        from torch import nn

        kept = {{}}

        def keeper(name):
            def hook(module, inputs, output):
                {store}
            return hook

        model = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 1))
        model[0].register_forward_hook(keeper("first"))
        for x in torch.randn(100, 8, 3):
            model(x).sum().backward()
        print(kept)
    """)
