import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
opt = torch.optim.SGD(net.parameters(), 0.05)
seen = []
for x in torch.randn(6, 8, 4):
    a, b = (F.normalize(net(x + 0.1 * torch.randn_like(x)), dim=1) for _ in range(2))
    loss = F.cross_entropy(a @ b.T / 0.2, torch.arange(8))
    opt.zero_grad()
    loss.backward()
    opt.step()
    seen.extend(a.cpu())  # expect: TL102
print(f"loss {float(torch.stack(seen).detach().numpy().std()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
