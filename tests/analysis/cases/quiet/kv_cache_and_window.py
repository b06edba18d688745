import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4))
keys, window = torch.zeros(1, 4), torch.zeros(3, 4)
for x in torch.randn(6, 1, 4):
    keys = torch.cat([keys, x])
    window = torch.cat([window[1:], (x @ keys.T).softmax(1) @ keys])
loss = net(window).pow(2).mean()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
