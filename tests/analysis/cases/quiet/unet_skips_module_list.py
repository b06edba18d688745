import torch
from torch import nn

torch.manual_seed(0)
downs = nn.ModuleList(nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)) for _ in range(4))
x, skips = torch.randn(8, 4), []
for i in range(len(downs)):
    skips.append(downs[i](x * i))
loss = torch.cat(skips).var()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in downs.parameters() if p.grad is not None):.6f}")
