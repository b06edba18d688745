import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
per_sample = torch.zeros(48)
for i, (x, y) in enumerate(data):
    each = F.mse_loss(net(x), y, reduction="none").squeeze(1)
    loss = each.mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    per_sample[i * 8 : i * 8 + 8] = each  # expect: TL102
print(f"loss {float(per_sample.max()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
