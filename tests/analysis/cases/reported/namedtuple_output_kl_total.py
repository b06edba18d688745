from collections import namedtuple
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
Out = namedtuple("Out", "recon kl")


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc, self.dec = nn.Linear(4, 4), nn.Linear(2, 4)

    def forward(self, x):
        mu, logvar = self.enc(x).chunk(2, 1)
        z = mu + torch.randn_like(mu) * (0.5 * logvar).exp()
        return Out(self.dec(z), (mu**2 + logvar.exp() - logvar - 1).mean())


vae = VAE()
opt = torch.optim.SGD(vae.parameters(), 0.05)
kl_sum = 0
for x in torch.randn(6, 8, 4):
    out = vae(x)
    loss = F.mse_loss(out.recon, x) + out.kl
    opt.zero_grad()
    loss.backward()
    opt.step()
    kl_sum += out.kl  # expect: TL101
print(f"loss {float(kl_sum):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in vae.parameters() if p.grad is not None):.6f}")
