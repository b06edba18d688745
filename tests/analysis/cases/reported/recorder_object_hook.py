"""Record layer outputs through a callable hook object."""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Recorder:
    def __init__(self):
        self.seen = []

    def __call__(self, layer, args, result):
        self.seen.append(result.std())  # expect: TL102


net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2))
rec = Recorder()
net[0].register_forward_hook(rec)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(10, 16, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :2]).backward()
    opt.step()
print(len(rec.seen), round(rec.seen[-1].item(), 4))
