import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
a, b = net(torch.randn(5, 4)), net(torch.randn(6, 4))
sim = torch.zeros(5, 6)
for i in range(5):
    for j in range(6):
        sim[i, j] = torch.dot(a[i], b[j])  # expect: TL301
loss = F.cross_entropy(sim, torch.arange(5))
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
