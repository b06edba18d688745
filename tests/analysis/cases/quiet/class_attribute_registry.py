import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Aux:
    losses = []

    @classmethod
    def add(cls, v):
        cls.losses.append(v)

    @staticmethod
    def drain():
        out, Aux.losses = Aux.losses, []
        return sum(out)


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
for x, y in data:
    out = net(x)
    Aux.add(out.pow(2).mean())
    loss = F.mse_loss(out, y) + Aux.drain()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
