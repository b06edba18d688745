"""The pieces that generated programs are made of.

`$name` is state that outlives a step: a local, a global or an attribute, as the layout decides. `VALUE` is the tensor
that a piece is applied to, and `#` a number that tells two of a kind apart. Every model maps four features to four, so
that they compose in any order.
"""

from typing import NamedTuple

MLP = "nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))"
TRAINABLE_MODELS = [
    MLP,
    "Block()",
    "make_model()",
    "nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 4))",
    "nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Dropout(0.2), nn.Linear(5, 4))",
]
FREEZES = [
    "frozen.requires_grad_(False)",
    "for p in frozen.parameters():\n    p.requires_grad = False",
    "for name, p in frozen.named_parameters():\n    p.requires_grad_(False)",
    "freeze(frozen)",
    "frozen.requires_grad = False",
    "for p in frozen.parameters():\n    p.require_grad = False",
]

# Each is defined only in the programs that name it.
DEFINITIONS = {
    "Block": """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 5), nn.Linear(5, 4)

    def forward(self, x):
        return self.second(torch.tanh(self.first(x)))""",
    "Result": 'Result = collections.namedtuple("Result", "out size")',
    "Record": "@dataclasses.dataclass\nclass Record:\n    step: int\n    value: object",
    "Meter": """
class Meter:
    def __init__(self):
        self.sum, self.count = 0, 0

    def update(self, value, n=1):
        self.sum = self.sum + value * n
        self.count += n

    @property
    def avg(self):
        return self.sum / self.count""",
    "NumberMeter": """
class NumberMeter:
    def __init__(self):
        self.sum = 0.0

    def update(self, value):
        if isinstance(value, torch.Tensor):
            value = value.item()
        self.sum += value""",
    "Memory": """
class Memory:
    def __init__(self):
        self.items = []

    def push(self, item):
        self.items.append(item)

    def __iter__(self):
        return iter(self.items)""",
    "Stepper": "class Stepper:\n    def __call__(self, objective):\n        objective.backward()",
    "make_model": f"def make_model():\n    return {MLP}",
    "freeze": "def freeze(module):\n    for p in module.parameters():\n        p.requires_grad = False",
    "apply_model": "def apply_model(model, inputs):\n    return model(inputs)",
    "predict": "def predict(model, inputs):\n    model.eval()\n    return model(inputs)",
    "as_dict": 'def as_dict(model, inputs):\n    return {"out": model(inputs), "size": len(inputs)}',
    "as_pair": "def as_pair(model, inputs):\n    return len(inputs), model(inputs)",
    "as_result": "def as_result(model, inputs):\n    return Result(model(inputs), len(inputs))",
    "halve": "def halve(value):\n    return value / 2",
    "to_number": "def to_number(value):\n    return value.item() if torch.is_tensor(value) else value",
    "cut": "def cut(value):\n    return value.detach()",
    "remember": "def remember(store, value):\n    store.append(value)",
    "added": "def added(total, value):\n    return total + value",
    "optimise": "def optimise(objective, keep=False):\n    objective.backward(retain_graph=keep)",
    "optimise_all": "def optimise_all(**terms):\n    sum(terms.values()).backward()",
    "backpropagated": """
def backpropagated(function):
    def wrapper(*args):
        function(*args).backward()

    return wrapper""",
    "grad_off": "@contextlib.contextmanager\ndef grad_off():\n    with torch.no_grad():\n        yield",
    "without_grad": """
def without_grad(function):
    def wrapper(*args):
        with torch.no_grad():
            return function(*args)

    return wrapper""",
}

LOOPS = [
    "for i, (x, y) in enumerate($data):",
    "for i, batch in enumerate($data):\n    x, y = batch",
    "for i in range(len($data)):\n    x, y = $data[i]",
    "for i, (x, y) in zip(range(6), $data):",
    "i = -1\nwhile i < 5:\n    i += 1\n    x, y = $data[i]",
]
FORWARDS = [
    "out = MODEL(VALUE)",
    "out = MODEL(VALUE)",
    "out = MODEL(VALUE)",
    "out = MODEL.forward(VALUE)",
    "out = apply_model(MODEL, VALUE)",
    "out = predict(MODEL, VALUE)",
    'out = as_dict(MODEL, VALUE)["out"]',
    "size, out = as_pair(MODEL, VALUE)",
    "out = as_result(MODEL, VALUE).out",
    "call = MODEL\nout = call(VALUE)",
    "out = (lambda inputs: MODEL(inputs))(VALUE)",
]
LOSSES = ["F.mse_loss(out, y)", "(out - y).pow(2).mean()", "nn.SmoothL1Loss()(out, y)"]
TEACHERS = [
    "y = $teacher(x).detach()",
    "soft = $teacher(x)\ny = y + soft.detach()",
    "y = cut($teacher(x))",
    "y = y * ($teacher(x) > 0)",
    "with torch.no_grad():\n    y = $teacher(x)",
    "y = $teacher(x)",
    "soft = $teacher(x)\ny = (y - soft).detach() + soft",
]
STATE_CUTS = [
    "$hidden = $hidden.detach()",
    "$hidden = $hidden.data",
    "$hidden = cut($hidden)",
    "$hidden.detach_()",
    "$hidden = torch.zeros(3, 4)",
]

VALUES = ["loss", "loss", "loss", "out.mean()", "(out - y).abs().mean()"]
KEEP_GRAPH = ["VALUE", "VALUE", "VALUE", "VALUE.clone()", "VALUE.cpu()", "VALUE * len(x)", "halve(VALUE)"]
DROP_GRAPH = ["VALUE.detach()", "VALUE.data", "cut(VALUE)", "(VALUE > 0).float()"]
MAKE_NUMBER = ["VALUE.item()", "float(VALUE)", "to_number(VALUE)"]
GUARDS = ["if i % 2 == 0:\n    BODY", "if i > 0:\n    BODY", "try:\n    BODY\nexcept KeyError:\n    pass"]


class Sink(NamedTuple):
    """Something that takes a value in each step."""

    start: str
    feed: str
    total: str
    keeps_graph: bool = True
    takes_numbers: bool = True


SINKS = [
    Sink("$total# = 0", "$total# += VALUE", "$total#"),
    Sink("$total# = 0.0", "$total# = $total# + VALUE", "$total# / 6"),
    Sink("$total# = 0.0", "$total# = added($total#, VALUE)", "$total#"),
    Sink("$total#, $seen# = 0, 0", "$total#, $seen# = $total# + VALUE, $seen# + 1", "$total# / $seen#"),
    Sink("$total# = torch.zeros(())", "$total#.add_(VALUE)", "$total#"),
    Sink("$total# = $same# = torch.zeros(())", "$total# += VALUE", "$same#"),
    Sink("$smooth# = 0.0", "$smooth# = 0.9 * $smooth# + 0.1 * VALUE", "$smooth#"),
    Sink('$sums# = {"loss": 0.0}', '$sums#["loss"] += VALUE', '$sums#["loss"]'),
    Sink("$sums# = collections.defaultdict(float)", '$sums#["loss"] += VALUE', "sum($sums#.values())"),
    Sink("$stats# = types.SimpleNamespace(loss=0)", "$stats#.loss += VALUE", "$stats#.loss"),
    Sink("$meter# = Meter()", "$meter#.update(VALUE, len(x))", "$meter#.avg"),
    Sink("$meter# = NumberMeter()", "$meter#.update(VALUE)", "$meter#.sum", keeps_graph=False),
    Sink("$kept# = []", "$kept#.append(VALUE)", "sum($kept#)"),
    Sink("$kept# = []", "$kept#.append(VALUE)", "torch.stack($kept#).mean()", takes_numbers=False),
    Sink("$kept# = []", "$kept#.append(VALUE)", "max($kept#)"),
    Sink("$kept# = []", "$kept#.extend([VALUE])", "$kept#[-1]"),
    Sink("$kept# = []", "$kept#.insert(0, VALUE)", "functools.reduce(operator.add, $kept#)"),
    Sink("$kept# = []", "$kept# += [VALUE]", "sum($kept#) / len($kept#)"),
    Sink("$kept# = []", "$kept#.append((i, VALUE))", "sum(value for _, value in $kept#)"),
    Sink("$kept# = []", '$kept#.append({"step": i, "value": VALUE})', 'sum(row["value"] for row in $kept#)'),
    Sink("$kept# = []", "$kept#.append(Record(i, VALUE))", "sum(row.value for row in $kept#)"),
    Sink("$kept# = []", "remember($kept#, VALUE)", "sum($kept#)"),
    Sink("$kept# = []\n$same# = $kept#", "$kept#.append(VALUE)", "sum($same#)"),
    Sink('$kept# = []\n$box# = {"all": $kept#}', "$kept#.append(VALUE)", 'sum($box#["all"])'),
    Sink("$kept# = []\n$read# = lambda: sum($kept#)", "$kept#.append(VALUE)", "$read#()"),
    Sink("$kept# = collections.deque()", "$kept#.append(VALUE)", "$kept#.popleft()"),
    Sink("$by_step# = {}", "$by_step#[i] = VALUE", "sum($by_step#.values())"),
    Sink("$log# = {}", '$log#.setdefault("loss", []).append(VALUE)', 'sum($log#["loss"])'),
    Sink("$memory# = Memory()", "$memory#.push(VALUE)", "sum($memory#)"),
    Sink("$table# = torch.zeros(6)", "$table#[i] = VALUE", "$table#.sum()"),
    Sink(
        "$joined# = torch.zeros(0)",
        "$joined# = torch.cat([$joined#, (VALUE).view(1)])",
        "$joined#.mean()",
        takes_numbers=False,
    ),
    Sink(
        "$grid# = torch.zeros(2, 2)",
        "$grid# = torch.zeros(2, 2)\nfor r in range(2):\n    for c in range(2):\n"
        "        $grid#[r, c] = VALUE * (r - 2 * c)",
        "$grid#.sum()",
    ),
    # These hold the latest value only.
    Sink("$latest# = {}", '$latest#["loss"] = VALUE', '$latest#["loss"]'),
    Sink("$parts# = []", "$parts# = []\n$parts#.append(VALUE)", "$parts#[0]"),
]

OBJECTIVES = ["VALUE", "VALUE", "0.5 * VALUE", "(VALUE).pow(2)", "VALUE + $net(torch.eye(4)).mean()"]
BACKWARDS = [
    *["VALUE.backward()"] * 8,
    "torch.autograd.backward([VALUE])",
    "torch.Tensor.backward(VALUE)",
    "grads = torch.autograd.grad(VALUE, list($net.parameters()), allow_unused=True)\n"
    "for p, grad in zip($net.parameters(), grads):\n    p.grad = grad",
    "optimise(VALUE)",
    "optimise_all(main=VALUE)",
    "Stepper()(VALUE)",
    "go = VALUE.backward\ngo()",
    "(lambda: VALUE.backward())()",
    "functools.partial(optimise, VALUE)()",
    "for term in [VALUE]:\n    term.backward()",
    'pack = {"objective": VALUE}\npack["objective"].backward()',
    "def finish():\n    VALUE.backward()\nfinish()",
    "@backpropagated\ndef scaled(term):\n    return 2 * term\nscaled(VALUE)",
]
RETAINING_BACKWARDS = [
    *["VALUE.backward(retain_graph=True)"] * 4,
    "torch.autograd.backward(VALUE, retain_graph=True)",
    "optimise(VALUE, keep=True)",
]

GRAD_ON_BLOCKS = [
    "with torch.enable_grad():\n    BODY",
    "with contextlib.nullcontext():\n    BODY",
    "with torch.set_grad_enabled(True):\n    BODY",
    "with torch.no_grad():\n    with torch.enable_grad():\n        BODY",
    "with torch.no_grad():\n    pass\nBODY",
]
GRAD_OFF_BLOCKS = [
    *["with torch.no_grad():\n    BODY"] * 3,
    "with torch.set_grad_enabled(False):\n    BODY",
    "with grad_off():\n    BODY",
    "torch.set_grad_enabled(False)\nBODY\ntorch.set_grad_enabled(True)",
    "context = torch.no_grad()\nwith context:\n    BODY",
    # These only look as if they turned grad off.
    "torch.no_grad()\nBODY",
    "with torch.no_grad() and contextlib.nullcontext():\n    BODY",
]
GRAD_OFF_DECORATORS = ["@torch.no_grad()", "@torch.no_grad", "@without_grad"]
