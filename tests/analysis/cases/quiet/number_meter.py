import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
data = torch.randn(6, 3, 4)


class Meter:
    def __init__(self):
        self.sum = 0.0

    def update(self, value):
        if isinstance(value, torch.Tensor):
            value = value.item()
        self.sum += value


meter = Meter()
for x in data:
    loss = net(x).pow(2).mean()
    loss.backward()
    meter.update(loss)
print(meter.sum)
