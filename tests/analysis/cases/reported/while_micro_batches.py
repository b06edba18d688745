import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
x = torch.randn(128, 4)
start, total = 0, 0.0
while start < len(x):
    piece = x[start : start + 8]
    total += net(piece).pow(2).sum()  # expect: TL201
    start += 8
(total / len(x)).backward()
print(f"loss {float(total):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
