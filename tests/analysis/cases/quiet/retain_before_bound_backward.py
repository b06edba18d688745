import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
data = torch.randn(6, 3, 4)
for x in data:
    out = net(x)
    out.abs().mean().backward(retain_graph=True)
    go = out.pow(2).mean().backward
    go()
