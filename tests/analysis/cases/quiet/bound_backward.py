import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
data = torch.randn(6, 3, 4)
for x in data:
    loss = net(x).pow(2).mean()
    go = loss.backward
    go()
    print(loss.item())
