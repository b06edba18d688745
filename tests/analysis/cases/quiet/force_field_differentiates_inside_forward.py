import torch
from torch import nn

torch.manual_seed(0)


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, pos):
        pos = pos.clone().requires_grad_()
        return -torch.autograd.grad(self.energy(pos).sum(), pos, create_graph=self.training)[0]


def validate(model, loader):
    model.eval()
    return sum(model(x).abs().mean().item() for x in loader)


model = Potential()
model(torch.randn(8, 4)).pow(2).mean().backward()
print(f"loss {float(validate(model, torch.randn(3, 8, 4))):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in model.parameters() if p.grad is not None):.6f}")
