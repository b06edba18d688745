import functools
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def frozen(fn):
    @functools.wraps(fn)
    def inner(*a, **k):
        with torch.no_grad():
            return fn(*a, **k)

    return inner


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
for x, y in data:
    loss = F.mse_loss(net(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()


@frozen
def evaluate():
    net.eval()
    total = 0
    for x, y in data:
        total += F.mse_loss(net(x), y)
    return total.item()


print(f"loss {float(evaluate()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
