import torch
from torch import nn

torch.manual_seed(0)


class Pix:
    def __init__(self):
        self.G, self.D = (
            nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)),
            nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)),
        )

    def forward(self, x):
        self.fake = self.G(x)

    def backward_D(self):
        self.D(self.fake).mean().backward(retain_graph=True)

    def backward_G(self):
        self.loss = self.fake.abs().mean()
        self.loss.backward()


m = Pix()
for x in torch.randn(3, 8, 4):
    m.forward(x)
    m.backward_D()
    m.backward_G()
print(f"loss {float(m.loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in m.G.parameters() if p.grad is not None):.6f}")
