import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class LightningModule(nn.Module):
    pass


class Lit(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
        self.train_total = 0

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.mse_loss(self.net(x), y)
        self.train_total += loss  # expect: TL101
        return loss


lit = Lit()
opt = torch.optim.SGD(lit.parameters(), 0.05)
for i, batch in enumerate([(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]):
    loss = lit.training_step(batch, i)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(lit.train_total):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in lit.parameters() if p.grad is not None):.6f}")
