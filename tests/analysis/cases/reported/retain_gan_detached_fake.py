import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
G, D = (
    nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)),
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)),
)
for real in torch.randn(4, 8, 4):
    fake = G(torch.randn(8, 2))
    d_loss = F.softplus(D(fake.detach())).mean() + F.softplus(-D(real)).mean()
    d_loss.backward(retain_graph=True)  # expect: TL104
    g_loss = F.softplus(-D(fake)).mean()
    g_loss.backward()
print(f"loss {float(g_loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in G.parameters() if p.grad is not None):.6f}")
