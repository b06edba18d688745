import torch
from torch import nn

torch.manual_seed(0)
gain = nn.Parameter(torch.ones(()))  # its gradient is the same however far back the others go
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
bank = torch.randn(16, 3)
for x in torch.randn(6, 8, 4):
    z = net(x)
    loss = gain * (z @ bank.T).logsumexp(1).mean()  # expect: TL103
    loss.backward(retain_graph=True)
    bank = torch.cat([z, bank])[:16]  # allow: TL103
print(f"loss {float(loss):.6f}")
print(f"gradient {gain.grad.norm().item():.6f}")
