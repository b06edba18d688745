"""However a graph gets to backward, nothing on the way is reported as waste."""

from textwrap import indent

import pytest
from marked import diagnostics

HEAD = """\
import collections, contextlib, copy, dataclasses, functools, heapq, itertools, operator, queue, types, typing
import numpy as np
import torch
from torch import nn

net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))
head = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))

@dataclasses.dataclass
class Record:
    first: object = None
    rest: list = dataclasses.field(default_factory=list)

class Pair(typing.NamedTuple):
    left: object
    right: object = None

class Box:
    shared = None

    def __init__(self, held=None):
        self.held = held

    def __add__(self, other):
        return Box(other)

    def __enter__(self):
        return self.held

    def __exit__(self, *exception):
        pass

    def __iter__(self):
        yield self.held

    @property
    def content(self):
        return self.held

    @content.setter
    def content(self, value):
        self.held = value

class Failure(Exception):
    pass
"""
# Each takes `given`, and leaves the same tensor, or one computed from it, in `got`.
ROUTES = [
    "r = Record(); r.first = given; got = r.first",
    "r = Record(); r.rest.append(given); got = r.rest[0]",
    "got = dataclasses.replace(Record(), first=given).first",
    "got = dataclasses.replace(Record(given), rest=[]).first",
    "got = vars(Record(given))['first']",
    "got = Record(given).__dict__['first']",
    "got = Pair(None)._replace(right=given).right",
    "got = Pair(given)._asdict()['left']",
    "got = Pair._make([given, None]).left",
    "got = Pair(**{'left': given})[0]",
    "got = types.SimpleNamespace(a=given).a",
    "b = Box(); b.content = given; got = b.held",
    "b = Box(); setattr(b, 'he' + 'ld', given); got = b.held",
    "b = Box(); b.__dict__['held'] = given; got = b.held",
    "b = Box(); b.__dict__.update(held=given); got = b.held",
    "b = Box(); vars(b).update(held=given); got = b.held",
    "got = getattr(Box(given), 'he' + 'ld')",
    "got = operator.attrgetter('held')(Box(given))",
    "got = copy.copy(Box(given)).held",
    "got = (Box() + given).held",
    "got, = Box(given)",
    "got = list(Box(given))[0]",
    "with Box(given) as got: pass",
    "Box.shared = given; got = Box().shared",
    "Box.shared = given; got = Box.shared",
    "a = Box(); b = a; b.held = given; got = a.held",
    "a = Box(); [a][0].held = given; got = a.held",
    "a = []; b = a; b += [given]; got = a[0]",
    "a = [None, None]; a[:] = [given, given]; got = a[1]",
    "a = [given, 0]; a.reverse(); got = a[1]",
    "a = [0, given]; del a[0]; got = a[0]",
    "a = [0, given]; a.pop(0); got = a[0]",
    "a = [given, 0]; a[0], a[1] = a[1], a[0]; got = a[1]",
    "a = [given]; a.insert(0, 0); got = a[1]",
    "a = [given, 0]; got = a[::-1][1]",
    "a = [0, given]; got = a[1:][0]",
    "a = collections.deque([given, 0]); a.rotate(); got = a[1]",
    "a = []; add = a.append; add(given); got = a[0]",
    "a = []; list.append(a, given); got = a[0]",
    "a = []; heapq.heappush(a, (1, given)); got = heapq.heappop(a)[1]",
    "a = queue.Queue(); a.put(given); got = a.get()",
    "a = {}; a |= {'k': given}; got = a['k']",
    "a = {'k': given}; a['j'] = a.pop('k'); got = a['j']",
    "a = {'k': given}; got = a.popitem()[1]",
    "got = dict.fromkeys('ab', given)['a']",
    "got = dict(zip('a', [given]))['a']",
    "got = next(iter({given: 1}))",
    "got = list({given: 1}.keys())[0]",
    "got = collections.ChainMap({'k': given})['k']",
    "got = max({'k': given}.values())",
    "got = next(filter(lambda t: True, [given]))",
    "got = next(iter([]), given)",
    "got = sum([], given)",
    "got = sum([], start=given)",
    "got = max([], default=given)",
    "got = functools.reduce(operator.add, [given, given])",
    "got = functools.partial(torch.add, given)(1)",
    "got = list(itertools.chain.from_iterable([[given]]))[0]",
    "got = next(itertools.repeat(given))",
    "got = next(itertools.accumulate([given]))",
    "got = list(itertools.zip_longest([], [1], fillvalue=given))[0][0]",
    "got = (lambda t=given: t)()",
    "def inner(t=given):\n    return t\ngot = inner()",
    "def inner():\n    t = yield\n    yield t\ng = inner(); next(g); got = g.send(given)",
    "def inner():\n    pass\ninner.kept = given; got = inner.kept",
    "try:\n    raise Failure(given)\nexcept Failure as error:\n    got = error.args[0]",
    "match (given, 1):\n    case (got, _):\n        pass",
    "match {'k': given}:\n    case {**rest}:\n        got = rest['k']",
    "a = np.empty(1, dtype=object); a[0] = given; got = a[0]",
    "got = np.sum([given.mean(), given.mean()], dtype=object)",
    "got = torch.as_tensor(given)",
    "got = given.type_as(torch.ones(1))",
    "got = torch.zeros(3, 4); got[...] = given",
    "got = torch.zeros(3, 4); got.view(-1).add_(given.flatten())",
    "got = torch.zeros(3, 4); got.T.copy_(given.T)",
    "got = torch.zeros(3, 4); row = got[0]; row += given[0]",
    "got = torch.zeros(3, 4)\nfor row in got:\n    row += given[0]",
    "got = torch.zeros(3, 4); got.index_add_(0, torch.arange(3), given)",
    "got = given - given.detach() + given.argmax()",
    "got = abs(given) ** 2 // 1 + divmod(1, 2)[0] + given",
    "got = given.max(1).values",
    "got = given.sort()[0]",
    "got = torch.distributions.Normal(given, 1).rsample()",
    "got = nn.utils.rnn.pad_sequence([given])",
    "got = nn.utils.rnn.pack_sequence([given]).data",
    "b = Box([]); c = copy.copy(b); c.held.append(given); got = b.held[0]",
    "a = [[]] * 2; a[0].append(given); got = a[1][0]",
    "a = collections.defaultdict(list); a['k'].append(given); got = a.get('k')[0]",
    "a = collections.defaultdict(dict); a['k']['j'] = given; got = a['k']['j']",
    "a = {}; a.setdefault('k', []).append(given); got = a['k'][0]",
    "a = {}; a.update([('k', given)]); got = a['k']",
    "a = {'k': 0}\nfor key in a:\n    a[key] = given\ngot = a['k']",
    "a = [0]\nfor at, _ in enumerate(a):\n    a[at] = given\ngot = a[0]",
    "a = [Box()]\nfor b in a:\n    b.held = given\ngot = a[0].held",
    "a = {1: Box()}; a.get(1).held = given; got = a[1].held",
    "*_, got = 0, given",
    "got = [t for t in [given] if (last := t) is not None] and last",
    "got = given if len(x) else None; got = got or given",
    "while True:\n    got = given\n    break",
    "try:\n    got = given\n    x.check()\n    got = 0\nexcept ValueError:\n    pass",
    "got = 0\ntry:\n    pass\nfinally:\n    got = given",
    "got = 0\nwith contextlib.suppress(ValueError):\n    got = given\n    x.check()\n    got = 0",
    "got = 0\ndef keep():\n    nonlocal got\n    got = given\nkeep()",
    "later = lambda: given\ngot = later()",
    "got = sorted([(0, given)], key=lambda pair: pair[0])[0][1]",
    "got = next(map(torch.sigmoid, [given]))",
    "got = list(zip(*[(given, 1)]))[0][0]",
    "got = torch.where(given > 0, given, 0)",
    "got = torch.zeros(3, 4).masked_scatter(x > 0, given)",
    "got = torch.zeros(3, 4); torch.Tensor.add_(got, given)",
    "got = torch.zeros(3, 4); got.chunk(2)[0].add_(given[:2])",
    "got = torch.zeros(3, 4); got.diagonal().add_(given[0, :3])",
    "got = torch.zeros(3, 4); got.to('cpu').float().contiguous().add_(given)",
    "got = torch.zeros(3, 4); nn.functional.relu_(got.add_(given))",
    "got = x.new(given)",
    "got = torch.FloatTensor(given)",
    "got = torch.autograd.Variable(x) + given.to(x)",
    "with torch.no_grad():\n    got = [given][0]",
    "with torch.no_grad():\n    with torch.enable_grad():\n        got = given * 2",
    "got = torch.max(given, dim=1, keepdim=True)[0]",
    "got = torch.topk(given, 2).values.sum()",
    "got = given.round() + given.floor().sign() + given",
    "got = torch.distributions.Categorical(logits=given).log_prob(x.argmax(1))[:, None]",
    "net.kept = given; got = net.kept",
    "net.register_buffer('kept', given); got = net.kept",
    "globals()['kept'] = given; got = kept",
]
PROGRAMS = {
    "forward": """
def run(batches):
    for x in batches:
        given = net(x)
        print(given.argmax().item())
{route}
        (head(x) * got).sum().backward()
""",
    "total": """
def run(batches):
    for _ in range(9):
        given = 0
        for x in batches:
            given += net(x)
        print(given.sum().item())
{route}
        (head(x) * got).sum().backward()
""",
}


def waste_in(program, route):
    text = HEAD + PROGRAMS[program].format(route=indent(route, " " * 8))
    return [found.code for found in diagnostics(text) if not found.code.startswith("TL2")]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("route", ROUTES)
def test_a_graph_that_gets_to_backward_is_not_waste(program, route):
    assert waste_in(program, route) == []


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_route_that_cuts_the_graph_is_reported(program):
    assert waste_in(program, "got = given.detach()") == ["TL401"]


SIDE_DOOR = """
kept = []

class Expert(nn.Module):
    losses = []

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))

    def forward(self, x):
        y = self.body(x)
        {leave}
        return y

{build}
for x in batches:
    print(model(x).argmax().item())
    (head(x).sum() + {term}).backward()
"""


@pytest.mark.parametrize(
    ("leave", "build", "term"),
    [
        ("self.aux = y.sum()", "model = Expert()", "model.aux"),
        ("self.aux = y.sum()", "model = nn.Sequential(Expert(), Expert())", "sum(each.aux for each in model)"),
        ("self.aux = y.sum()", "model = Expert()", "sum(getattr(each, 'aux', 0) for each in model.modules())"),
        ("self.aux = y.sum()", "model = nn.DataParallel(Expert())", "model.module.aux"),
        ("kept.append(y.sum())", "model = Expert()", "kept.pop()"),
        ("pass", "from toolbox import penalty; model = net", "penalty(model)"),
        ("pass", "from toolbox import Tap; model = net; tap = Tap(model[0])", "tap.output.sum()"),
        ("pass", "model = net; net.apply(lambda m: m.register_forward_hook(lambda *a: kept.append(a[2])))", "kept[0]"),
        ("pass", "model = net; net[0].forward = lambda x: kept.append(head(x)) or kept[-1]", "kept.pop().sum()"),
    ],
)
def test_a_graph_that_leaves_a_module_by_a_side_door_is_not_waste(leave, build, term):
    assert diagnostics(HEAD + SIDE_DOOR.format(leave=leave, build=build, term=term)) == []


def test_a_penalty_on_the_weights_needs_no_pass():
    text = SIDE_DOOR.format(leave="pass", build="model = net", term="sum(p.norm() for p in model.parameters())")
    assert [found.code for found in diagnostics(HEAD + text)] == ["TL401"]
