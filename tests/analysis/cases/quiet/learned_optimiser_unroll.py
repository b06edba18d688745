import torch
from torch import nn

torch.manual_seed(0)
rule = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
w, meta = torch.ones(3, 1, requires_grad=True), 0
for t in range(5):
    inner = w.pow(2).sum()
    (g,) = torch.autograd.grad(inner, w, retain_graph=True)
    meta += inner
    w = w + rule(g)
meta.backward()
print(f"loss {float(meta):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in rule.parameters() if p.grad is not None):.6f}")
