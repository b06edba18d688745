import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
h = net(torch.randn(5, 4))
K = torch.eye(5)
for i in range(5):
    for j in range(i + 1, 5):
        K[i][j] = torch.exp(-(h[i] - h[j]).pow(2).sum())  # expect: TL301
loss = K.pow(2).sum()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
