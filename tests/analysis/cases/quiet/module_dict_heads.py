import torch
from torch import nn

torch.manual_seed(0)
trunk = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
heads = nn.ModuleDict({k: nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)) for k in "abcde"})
h, loss = trunk(torch.randn(8, 4)), 0
for name in heads:
    loss += heads[name](h).pow(2).mean()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in trunk.parameters() if p.grad is not None):.6f}")
