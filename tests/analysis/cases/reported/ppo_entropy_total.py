from torch.distributions import Categorical
import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
opt = torch.optim.SGD(policy.parameters(), 0.05)
entropy_epoch = 0
for obs in torch.randn(6, 8, 4):
    dist = Categorical(logits=policy(obs))
    action = dist.sample()
    entropy = dist.entropy().mean()
    loss = -(dist.log_prob(action) * obs[:, 0]).mean() - 0.01 * entropy
    opt.zero_grad()
    loss.backward()
    opt.step()
    entropy_epoch += entropy  # expect: TL101
print(f"loss {float(entropy_epoch):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in policy.parameters() if p.grad is not None):.6f}")
