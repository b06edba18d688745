import torch
from torch import nn

torch.manual_seed(0)
gain = nn.Parameter(torch.ones(()))  # its gradient is the same however far back the others go
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
previous = torch.zeros(8, 1)
for x in torch.randn(6, 8, 4):
    out = net(x + previous)  # expect: TL103
    loss = gain * out.pow(2).mean()
    loss.backward(retain_graph=True)
    previous = out
print(f"loss {float(loss):.6f}")
print(f"gradient {gain.grad.norm().item():.6f}")
