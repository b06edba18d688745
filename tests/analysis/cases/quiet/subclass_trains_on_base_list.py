import torch
from torch import nn

torch.manual_seed(0)


class Collector:
    def __init__(self):
        self.net, self.outputs = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)), []

    def collect(self, data):
        for x, _ in data:
            self.outputs.append(self.net(x))  # allow: TL202
        return self.summarise()

    def summarise(self):
        return len(self.outputs)


class Learner(Collector):
    def summarise(self):
        loss = torch.cat(self.outputs).var()
        loss.backward()
        return loss.item()


learner = Learner()
print(f"loss {float(learner.collect([(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)])):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in learner.net.parameters() if p.grad is not None):.6f}")
