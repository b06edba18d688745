import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Meter:
    total = 0.0

    def update(self, **values):
        for v in values.values():
            if isinstance(v, torch.Tensor):
                v = v.item()
            self.total += v


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
meter = Meter()
for x, y in data:
    loss = F.mse_loss(net(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    meter.update(loss=loss, lr=0.05)
print(f"loss {float(meter.total):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
