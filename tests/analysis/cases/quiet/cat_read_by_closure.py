import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
seen = torch.zeros(1, 4)


def novelty(x):
    return torch.cdist(x, seen).min()


total = 0
for x in torch.randn(6, 1, 4):
    total += novelty(x)
    seen = torch.cat([seen, x])
loss = net(seen).pow(2).mean()
loss.backward()
print(f"loss {float(loss + total):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
