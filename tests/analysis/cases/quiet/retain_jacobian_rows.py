import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
x = torch.randn(4, requires_grad=True)
out = net(x)
rows = [torch.autograd.grad(out[k], x, retain_graph=True)[0] for k in range(3)]
for term in out.unbind():
    term.backward(retain_graph=True)
print(f"loss {float(torch.stack(rows).norm()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
