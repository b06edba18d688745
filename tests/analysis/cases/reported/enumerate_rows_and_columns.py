import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
queries, keys = net(torch.randn(4, 4)), net(torch.randn(5, 4))
scores = torch.empty(len(queries), len(keys))
for i, q in enumerate(queries):
    for j, k in enumerate(keys):
        scores[i, j] = F.cosine_similarity(q, k, dim=0)  # expect: TL301
loss = scores.softmax(1)[:, 0].sum()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
