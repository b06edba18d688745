import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
emb, cell, out = (
    nn.Embedding(7, 4),
    nn.GRUCell(4, 8),
    nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 7)),
)
target = torch.randint(0, 7, (9, 3))
h, loss = torch.zeros(3, 8), 0
for t in range(8):
    h = cell(emb(target[t]), h)
    loss += F.cross_entropy(out(h), target[t + 1])
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in cell.parameters() if p.grad is not None):.6f}")
