import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]


@torch.no_grad()
def evaluate():
    maps = []
    for x, y in data:
        with torch.enable_grad():
            x = x.clone().requires_grad_()
            out = net(x).sum()
            out.backward()
        maps.append(x.grad * x)
    return torch.cat(maps).abs().sum().item()


print(f"loss {float(evaluate()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
