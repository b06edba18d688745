import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class BaseTrainer:
    def __init__(self, net):
        self.net = net
        self.opt = torch.optim.SGD(net.parameters(), 0.05)
        self.epoch_loss = 0

    def fit(self, data):
        for batch in data:
            loss = self.compute_loss(batch)
            self.opt.zero_grad()
            loss.backward()
            self.opt.step()
            self.epoch_loss += loss  # expect: TL101

    def compute_loss(self, batch):
        raise NotImplementedError


class Regression(BaseTrainer):
    def compute_loss(self, batch):
        x, y = batch
        return F.mse_loss(self.net(x), y)


trainer = Regression(nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)))
trainer.fit([(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)])
print(f"loss {float(trainer.epoch_loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in trainer.net.parameters() if p.grad is not None):.6f}")
