import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]


def grad_norm(loss):
    (g,) = torch.autograd.grad(loss, net[4].weight, retain_graph=True)
    return g.norm()


for x, y in data:
    out = net(x)
    a, b = F.mse_loss(out, y), out.abs().mean()
    loss = a + (grad_norm(a) / grad_norm(b)) * b
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
