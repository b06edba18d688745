import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Trainer:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
        self.opt = torch.optim.SGD(self.net.parameters(), 0.05)

    def update(self, x, y):
        loss = F.mse_loss(self.net(x), y)
        self.opt.zero_grad()
        loss.backward(retain_graph=True)  # expect: TL104
        self.opt.step()
        return loss.item()


trainer = Trainer()
for x, y in [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]:
    print(f"loss {float(trainer.update(x, y)):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in trainer.net.parameters() if p.grad is not None):.6f}")
