import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Model:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
        self.loss_names = ["fit"]

    def run(self, data):
        self.loss_fit = 0
        for x, y in data:
            self.loss_fit += F.mse_loss(self.net(x), y)  # allow: TL201

    def optimise(self):
        loss = sum(getattr(self, "loss_" + n) for n in self.loss_names)
        loss.backward()
        return loss.item()


m = Model()
m.run([(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)])
print(f"loss {float(m.optimise()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in m.net.parameters() if p.grad is not None):.6f}")
