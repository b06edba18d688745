import torch
from torch import nn

torch.manual_seed(0)
cell = nn.GRUCell(4, 5)
xs = torch.randn(12, 2, 4)
h = torch.zeros(2, 5)
states = torch.zeros(0, 2, 5)
for t in reversed(range(12)):
    h = cell(xs[t], h)
    states = torch.cat([h[None], states])  # expect: TL302
loss = (states * torch.arange(12.0).view(-1, 1, 1)).mean()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in cell.parameters() if p.grad is not None):.6f}")
