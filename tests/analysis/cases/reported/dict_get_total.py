import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
totals = {}
for x, y in data:
    out = net(x)
    terms = {"mse": F.mse_loss(out, y), "l1": F.l1_loss(out, y)}
    loss = sum(terms.values())
    opt.zero_grad()
    loss.backward()
    opt.step()
    for name, value in terms.items():
        totals[name] = totals.get(name, 0.0) + value  # expect: TL101
print(f"loss {float(totals['l1']):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
