import torch
from torch import nn

policy = nn.Linear(4, 2)
states, scores = torch.randn(50, 4), []
for state in states:
    scores.append(policy(state))  # expect: TL102
old = torch.stack(scores).detach()
(policy(states) - old).exp().mean().backward()
