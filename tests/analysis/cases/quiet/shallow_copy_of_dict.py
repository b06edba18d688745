import copy
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
store = {"outs": []}
view = copy.copy(store)
for x, y in data:
    store["outs"].append(net(x))  # allow: TL202
    print(f"loss {float(store['outs'][-1].mean().item()):.6f}")
torch.cat(view["outs"]).var().backward()
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
