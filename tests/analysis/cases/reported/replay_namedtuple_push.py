from collections import namedtuple
import torch
from torch import nn

torch.manual_seed(0)
Transition = namedtuple("Transition", ("state", "error"))


class Memory:
    def __init__(self):
        self.items = []

    def push(self, *args):
        self.items.append(Transition(*args))  # allow: TL102


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
memory = Memory()
for x, y in data:
    td = net(x) - y
    loss = td.pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    memory.push(x, td.abs())  # expect: TL102
print(f"loss {float(max(t.error.max().item() for t in memory.items)):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
