"""Train a probe on features that were meant to be detached."""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
body, probe = nn.Sequential(nn.Linear(8, 32), nn.ReLU()), nn.Linear(32, 2)
opt = torch.optim.SGD(probe.parameters(), lr=0.1)
for x in torch.randn(5, 32, 8):
    features = body(x)
    features.detach()  # expect: TL403
    opt.zero_grad()
    F.mse_loss(probe(features), x[:, :2]).backward()
    opt.step()
print(f"{probe.weight.norm():.5f}")
