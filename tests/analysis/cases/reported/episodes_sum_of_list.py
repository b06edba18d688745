import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Learner:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
        self.opt = torch.optim.SGD(self.net.parameters(), 0.05)

    def episode_loss(self, episode):
        x, y = episode
        return F.mse_loss(self.net(x), y)

    def meta_step(self, episodes):
        losses = []
        for episode in episodes:
            losses.append(self.episode_loss(episode))  # expect: TL201
        total = sum(losses) / len(losses)
        self.opt.zero_grad()
        total.backward()
        self.opt.step()
        return total.item()


learner = Learner()
print(f"loss {float(learner.meta_step([(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)])):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in learner.net.parameters() if p.grad is not None):.6f}")
