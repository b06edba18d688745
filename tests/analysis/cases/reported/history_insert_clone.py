import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
newest_first = []
for x, y in data:
    out = net(x)
    loss = F.mse_loss(out, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    newest_first.insert(0, out.clone().cpu())  # expect: TL102
print(f"loss {float(newest_first[0].sum()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
