import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
h = net(torch.randn(5, 4))
mask, shown, pairs = torch.zeros(5, 5), np.zeros((5, 5)), {}
for i in range(5):
    for j in range(5):
        mask[i, j] = h[i].argmax() == h[j].argmax()
        shown[i, j] = (h[i] @ h[j]).item()
        pairs[i, j] = h[i] @ h[j]
loss = (torch.stack(list(pairs.values())).view(5, 5) * mask).sum()
loss.backward()
print(f"loss {float(loss + shown.sum()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
