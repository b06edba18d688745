from dataclasses import dataclass, field
import torch
from torch import nn

torch.manual_seed(0)


@dataclass
class Rollout:
    log_probs: list = field(default_factory=list)
    rewards: list = field(default_factory=list)

    def loss(self):
        return -(torch.stack(self.log_probs) * torch.tensor(self.rewards)).sum()


policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2))
for episode in range(2):
    rollout, s = Rollout(), torch.randn(4)
    for t in range(5):
        dist = torch.distributions.Categorical(logits=policy(s))
        a = dist.sample()
        rollout.log_probs.append(dist.log_prob(a))
        s = s.roll(1) + a
        rollout.rewards.append(s[0].item())
    loss = rollout.loss()
    loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in policy.parameters() if p.grad is not None):.6f}")
