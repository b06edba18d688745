import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
data = torch.randn(6, 3, 4)


def backpropagated(function):
    def wrapper(*args):
        function(*args).backward()

    return wrapper


@backpropagated
def scaled(term):
    return 2 * term


for x in data:
    loss = net(x).pow(2).mean()
    loss.backward(retain_graph=True)
    scaled(loss)
    print(loss.item())
