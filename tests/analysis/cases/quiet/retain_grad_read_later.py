import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
hidden = []
for x, y in data:
    h = net[:2](x)
    h.retain_grad()
    hidden.append(h)
    loss = F.mse_loss(net[2:](h), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(sum(h.grad.abs().sum() for h in hidden)):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
