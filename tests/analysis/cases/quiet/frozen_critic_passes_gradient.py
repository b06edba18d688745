import torch
from torch import nn

torch.manual_seed(0)
actor, critic = (
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2)),
    nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)).eval().requires_grad_(False),
)


def score(actions):
    return critic(actions).mean()


for s in torch.randn(4, 8, 4):
    q = score(actor(s))
    print(f"loss {float(q.item()):.6f}")
    (-q).backward()
print(f"gradient {sum(p.grad.norm().item() for p in actor.parameters() if p.grad is not None):.6f}")
