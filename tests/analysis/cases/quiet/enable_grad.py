import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
data = torch.randn(6, 3, 4)


def test():
    for x in data:
        with torch.enable_grad():
            print(net(x).mean().item())


test()
