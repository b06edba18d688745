import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv1d(1, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.Conv1d(8, 4, 3))
audio = torch.randn(2, 1, 320)
codes = torch.zeros(20, 2, 4)
for t in range(20):
    codes[t] = net(audio[..., 16 * t : 16 * t + 16]).mean(-1)  # expect: TL202
loss = codes.cumsum(0).pow(2).mean()
loss.backward()
print(f"loss {float(loss + net[1].running_mean.sum()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
