import pytest
from marked import assert_marked

LIGHTNING = """
    import lightning as L
    import torch

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
            self.outputs = []

        def {hook}(self, batch, index):
            loss = self.net(batch).mean()
            {body}
"""


@pytest.mark.parametrize(
    ("hook", "body"),
    [
        ("training_step", "self.outputs.append(loss); return loss  # expect: TL102"),
        ("training_step", "self.outputs.append(loss); return {'loss': loss}  # expect: TL102"),
        ("training_step", "self.manual_backward(loss); self.total += loss  # expect: TL101"),
        ("training_step", "self.outputs.append(loss.detach()); self.log('loss', loss); return loss"),
        ("training_step", "self.log('loss', loss.item()); return loss"),
        ("validation_step", "self.outputs.append(loss); print(loss.item())"),
        ("test_step", "self.total += loss"),
        ("predict_step", "return loss.item()"),
    ],
)
def test_lightning_hooks(hook, body):
    assert_marked(LIGHTNING.format(hook=hook, body=body))


def test_a_helper_of_a_lightning_hook_has_its_grad_mode():
    assert_marked("""
        import pytorch_lightning as pl
        from torchvision.models import resnet18

        class Model(pl.LightningModule):
            def __init__(self):
                self.net = resnet18()

            def evaluate(self, x):
                self.log("top", self.net(x).argmax(1).float().mean())

            def validation_step(self, x, index):
                self.evaluate(x)
    """)


@pytest.mark.parametrize(
    ("setup", "backward"),
    [
        ("from accelerate import Accelerator; runner = Accelerator()", "runner.backward(loss)"),
        ("from lightning import Fabric; runner = Fabric()", "runner.backward(loss)"),
        ("import deepspeed; model, *_ = deepspeed.initialize(model=model)", "model.backward(loss)"),
        ("scaler = torch.amp.GradScaler()", "scaler.scale(loss).backward()"),
        ("model = torch.nn.parallel.DistributedDataParallel(model)", "loss.backward()"),
        ("model = torch.compile(model)", "torch.autograd.backward([loss])"),
    ],
)
def test_ways_to_backpropagate(setup, backward):
    script = f"""
        import torch
        from transformers import AutoModelForMaskedLM

        model = AutoModelForMaskedLM.from_pretrained("name")
        {setup}
        total = 0
        for batch in batches:
            loss = model(**batch).loss
            {backward}
            total += loss  # expect: TL101
        print(total)
    """
    assert_marked(script)
    after_loop = script.replace(f"    {backward}\n", "\n").replace("print(total)", backward.replace("loss", "total"))
    assert_marked(after_loop.replace("TL101", "TL201"))


@pytest.mark.parametrize(
    ("make", "use"),
    [
        ("transformers.AutoModel.from_pretrained('name')", "thing(**x).last_hidden_state.tolist()  # expect: TL401"),
        ("transformers.CLIPModel.from_pretrained('name')", "thing.get_text_features(x).tolist()  # expect: TL401"),
        ("transformers.AutoModelForCausalLM.from_pretrained('name')", "thing.generate(x).tolist()"),
        ("transformers.TFAutoModel.from_pretrained('name')", "thing(x).logits.tolist()"),
        ("transformers.AutoTokenizer.from_pretrained('name')", "thing(x).input_ids.tolist()"),
        ("transformers.pipeline('task')", "thing(x)[0].item()"),
        ("timm.create_model('name').eval()", "thing(x).argmax(1)  # expect: TL401"),
        ("torchvision.models.resnet50()", "thing(x).argmax(1)  # expect: TL401"),
        ("torchvision.models.resnet50().requires_grad_(False)", "thing(x).argmax(1)"),
        ("torchmetrics.Accuracy()", "thing(x, x).item()"),
        ("timm.create_model('name').eval()", "torch.func.jacrev(lambda z: thing(z).sum())(x).tolist()"),
    ],
)
def test_model_factories(make, use):
    assert_marked(f"import timm, torch, torchmetrics, torchvision, transformers\nthing = {make}\nresult = {use}\n")


def test_what_compute_loss_returns_is_trained_on():
    assert_marked("""
        import torch
        from transformers import Trainer

        class Logged(Trainer):
            def compute_loss(self, model, inputs):
                loss = model(**inputs).loss
                print(loss.item())
                self.history.append(loss)  # expect: TL102
                return loss
    """)


def test_a_metric_keeps_no_graph():
    assert_marked("""
        import torch, torchmetrics

        def train(model, loader):
            metric, values = torchmetrics.Accuracy(), []
            for x, y in loader:
                logits = model(x)
                logits.sum().backward()
                values.append(metric(logits, y))
    """)


def test_an_autograd_function_runs_without_grad_and_passes_the_graph_on():
    assert_marked("""
        import torch

        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                out = torch.zeros(9, 9)
                for i in range(9):
                    for j in range(9):
                        out[i, j] = 2 * x[i, j]
                return out

        def train(model, loader):
            model.train()
            for x in loader:
                y = model(x)
                print(y.mean().item())
                Double.apply(y).sum().backward()
    """)


@pytest.mark.parametrize(
    ("package", "before", "after"),
    [
        ("flask", "@app.route('/')", ""),
        ("fastapi", "@app.post('/')", ""),
        ("gradio", "", "gradio.Interface(fn=answer, inputs='image', outputs='label')"),
    ],
)
def test_request_handlers_are_inference(package, before, after):
    script = f"""
        import {package}, torchvision

        net = torchvision.models.resnet18()

        {before}
        def answer(x):
            return net(x)  # expect: TL401

        {after}
    """
    assert_marked(script)
    assert_marked(script.replace("# expect: TL401", "").replace(before or after, ""))


@pytest.mark.parametrize(
    ("imports", "make"),
    [
        ("from tensorflow import keras", "keras.Sequential()"),
        ("import jax, flax", "flax.linen.Dense(3).bind({})"),
        ("import numpy as np", "np.poly1d([1, 2])"),
        ("from sklearn.svm import SVC", "SVC().predict"),
        ("import paddle", "paddle.nn.Linear(2, 2)"),
    ],
)
@pytest.mark.parametrize("beside", ["", "import torch"])
def test_other_libraries_with_the_same_names_are_quiet(imports, make, beside):
    assert_marked(f"""
        {imports}
        {beside}

        def evaluate(loader):
            model, total, outputs = {make}, 0, []
            model.eval()
            for x, y in loader:
                output = model(x)
                loss = ((output - y) ** 2).mean()
                total += loss
                outputs.append(output)
            print(total.item(), outputs)

        def train(loader):
            model, total = {make}, 0
            for x in loader:
                loss = model(x).mean()
                loss.backward()
                total += loss
    """)
