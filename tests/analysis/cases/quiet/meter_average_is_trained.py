import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Meter:
    def __init__(self):
        self.sum, self.n = 0, 0

    def update(self, v):
        self.sum += v
        self.n += 1

    @property
    def avg(self):
        return self.sum / self.n


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
shown, trained = Meter(), Meter()
for x, y in data:
    loss = F.mse_loss(net(x), y)
    shown.update(loss.item())
    trained.update(loss)  # allow: TL201
trained.avg.backward()
print(f"loss {float(shown.avg):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
