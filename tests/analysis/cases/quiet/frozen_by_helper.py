import dataclasses
import types
import torch
import torch.nn.functional as F
from torch import nn

@dataclasses.dataclass
class Record:
    step: int
    value: object

def freeze(module):
    for p in module.parameters():
        p.requires_grad = False
data = [(torch.randn(3, 4), torch.randn(3, 4)) for _ in range(6)]
frozen = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
freeze(frozen)

def test():
    kept0 = []
    stats1 = types.SimpleNamespace(loss=0)
    for i, (x, y) in enumerate(data):
        call = frozen
        out = call(x)
        loss = F.mse_loss(out, y)
        kept0.append(Record(i, loss.detach()))
        stats1.loss += float(loss)
    result0 = sum((row.value for row in kept0))
    result1 = stats1.loss
    print(f'{float(result0):.6f}')
    print(f'{float(result1):.6f}')
test()
