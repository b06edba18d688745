import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
a, b = net(torch.randn(4, 4)), net(torch.randn(4, 4))
R = torch.zeros(5, 5)
for i in range(1, 5):
    for j in range(1, 5):
        R[i, j] = (a[i - 1, 0] - b[j - 1, 0]) ** 2 + 0.5 * (R[i - 1, j] + R[i, j - 1])  # allow: TL301
R[4, 4].backward()
print(f"loss {float(R[4, 4]):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
