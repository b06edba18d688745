import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
data = torch.randn(6, 3, 4)


def to_number(value):
    return value.item() if torch.is_tensor(value) else value


total = 0
for x in data:
    loss = net(x).pow(2).mean()
    loss.backward()
    total += to_number(loss)
print(total)
