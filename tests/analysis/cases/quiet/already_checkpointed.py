import torch.utils.checkpoint as cp
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
feats = []
for piece in torch.randn(20, 8, 4):
    feats.append(cp.checkpoint(net, piece, use_reentrant=False))
loss = torch.cat(feats).var()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
