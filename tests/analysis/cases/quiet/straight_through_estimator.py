import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
enc, dec = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)), nn.Linear(3, 4)
for x in torch.randn(4, 8, 4):
    soft = enc(x).softmax(1)
    hard = F.one_hot(soft.argmax(1), 3).float()
    loss = F.mse_loss(dec((hard - soft).detach() + soft), x)
    loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in enc.parameters() if p.grad is not None):.6f}")
