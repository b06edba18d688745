import torch
from torch import nn

torch.manual_seed(0)
raw = nn.Linear(4, 1)
for x in torch.randn(3, 8, 4):
    w = raw.weight.exp()
    first = (x @ w.T).pow(2).mean()
    first.backward(retain_graph=True)
    w.sum().backward()
print(f"loss {float(first):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in raw.parameters() if p.grad is not None):.6f}")
