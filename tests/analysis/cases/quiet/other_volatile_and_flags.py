from dataclasses import dataclass
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


@dataclass
class Field:
    name: str
    volatile: bool = False
    requires_grad: bool = True


class Session:
    def detach(self):
        self.open = False


field = Field("clock", volatile=True)
field.volatile = True
field.requires_grad = False
Session().detach()
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
net[0].weight.requires_grad = False
for x, y in data:
    loss = F.mse_loss(net(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
