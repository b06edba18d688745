import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
total = 0
for i, (x, y) in enumerate(data):
    out = net(x)
    penalty = out.abs().mean() if i % 2 else 0.0
    loss = F.mse_loss(out, y) + penalty
    opt.zero_grad()
    loss.backward()
    opt.step()
    total += penalty  # expect: TL101
print(f"loss {float(total):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
