import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Bag:
    def __init__(self):
        self._items = {}

    def __setitem__(self, k, v):
        self._items[k] = v

    def __iter__(self):
        return iter(self._items.values())


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
bag = Bag()
for i, (x, y) in enumerate(data):
    bag[i] = F.mse_loss(net(x), y)  # allow: TL202
loss = max(bag)
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
