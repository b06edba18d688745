import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
hyper, net = (
    nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)),
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)),
)
scale = hyper(torch.ones(2))
for x, y in [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]:
    loss = F.mse_loss(net(x * scale), y)
    loss.backward(retain_graph=True)
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in hyper.parameters() if p.grad is not None):.6f}")
