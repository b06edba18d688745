import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
online, target = (
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)),
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)),
)
opt = torch.optim.SGD(online.parameters(), 0.05)


def regression(p, z):
    return 2 - 2 * F.cosine_similarity(p, z.detach()).mean()


for x in torch.randn(6, 8, 4):
    p = online(x)
    z = target(x.flip(0))  # expect: TL401
    loss = regression(p, z)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in online.parameters() if p.grad is not None):.6f}")
