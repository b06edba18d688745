from collections import defaultdict
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
G, D = (
    nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)),
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)),
)
opt_g, opt_d = torch.optim.SGD(G.parameters(), 0.1), torch.optim.SGD(D.parameters(), 0.1)
sums = defaultdict(float)
for real in torch.randn(6, 8, 4):
    fake = G(torch.randn(8, 2))
    d_loss = F.softplus(D(fake.detach())).mean() + F.softplus(-D(real)).mean()
    opt_d.zero_grad()
    d_loss.backward()
    opt_d.step()
    g_loss = F.softplus(-D(fake)).mean()
    opt_g.zero_grad()
    g_loss.backward()
    opt_g.step()
    sums["d"] += d_loss.item()
    sums["g"] += g_loss  # expect: TL101
print(f"loss {float(sums['g'] + sums['d']):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in G.parameters() if p.grad is not None):.6f}")
