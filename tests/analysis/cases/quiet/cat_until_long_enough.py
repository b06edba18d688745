import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
pool = torch.zeros(0, 4)
while len(pool) < 20:
    x = torch.randn(8, 4)
    pool = torch.cat([pool, x[x[:, 0] > 0]])
loss = net(pool).pow(2).mean()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
