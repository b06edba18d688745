import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
enc, dec = (
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2)),
    nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)),
)
x = torch.randn(8, 4)
mu = enc(x)
recon = 0
for _ in range(16):
    recon += F.mse_loss(dec(mu + torch.randn_like(mu)), x) / 16  # expect: TL201
loss = recon + 0.1 * mu.pow(2).mean()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in enc.parameters() if p.grad is not None):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in dec.parameters() if p.grad is not None):.6f}")
