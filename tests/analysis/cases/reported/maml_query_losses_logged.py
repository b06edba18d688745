import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), 0.05)
logged = []
for xs, xq in torch.randn(6, 2, 8, 4):
    inner = F.mse_loss(net(xs), xs[:, :1])
    gw, gb = torch.autograd.grad(inner, [net.weight, net.bias], create_graph=True)
    loss = F.mse_loss(F.linear(xq, net.weight - 0.1 * gw, net.bias - 0.1 * gb), xq[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
    logged.append((inner, loss))  # expect: TL102
print(f"loss {float(logged[-1][1]):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
