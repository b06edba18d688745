import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
x = torch.randn(8, 4)
zs = []
for view in (x, x + 0.1 * torch.randn_like(x)):
    zs.append(net(view))
loss = F.cross_entropy(zs[0] @ zs[1].T, torch.arange(8))
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
