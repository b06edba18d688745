import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Mean:
    def __init__(self):
        self.value, self.n = 0.0, 0

    def __call__(self, v):
        self.n += 1
        self.value += (v - self.value) / self.n  # allow: TL101


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
track = Mean()
for x, y in data:
    loss = F.mse_loss(net(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    track(loss)  # expect: TL101
print(f"loss {float(track.value):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
