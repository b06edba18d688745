import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
log_var = nn.Parameter(torch.zeros(()))
total = 0
for x, y in data:
    total += F.mse_loss(net(x), y)  # allow: TL201
loss = total * torch.exp(-log_var) + log_var
loss.backward()
print(f"loss {float(loss + log_var.grad):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
