from collections import namedtuple
import torch
from torch import nn

torch.manual_seed(0)
Saved = namedtuple("Saved", ["log_prob", "value"])
model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
model.saved = []


def select_action(s):
    out = model(s)
    dist = torch.distributions.Categorical(logits=out[:2])
    a = dist.sample()
    model.saved.append(Saved(dist.log_prob(a), out[2]))
    return a.item()


def finish_episode():
    log_probs, values = map(torch.stack, zip(*model.saved))
    loss = (values - 1).pow(2).sum() - log_probs.sum()
    loss.backward()
    del model.saved[:]
    return loss.item()


s = torch.randn(4)
for t in range(6):
    s = s.roll(1) + select_action(s)
print(f"loss {float(finish_episode()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in model.parameters() if p.grad is not None):.6f}")
