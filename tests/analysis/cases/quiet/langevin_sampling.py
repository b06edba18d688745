import torch
from torch import nn

torch.manual_seed(0)
energy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))


def sample(n):
    energy.eval()
    x = torch.randn(n, 4)
    for _ in range(5):
        x.requires_grad_(True)
        (g,) = torch.autograd.grad(energy(x).sum(), x)
        x = (x - 0.1 * g).detach()
    return x


loss = energy(torch.ones(8, 4)).mean() - energy(sample(8)).mean()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in energy.parameters() if p.grad is not None):.6f}")
