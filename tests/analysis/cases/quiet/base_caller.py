import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 4))
data = torch.randn(6, 3, 4)


class Base:
    def evaluate(self):
        with torch.no_grad():
            for x in data:
                self.step(x)


class Job(Base):
    def step(self, x):
        print(net(x).mean().item())


Job().evaluate()
