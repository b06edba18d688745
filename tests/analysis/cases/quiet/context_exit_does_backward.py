import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Step:
    def __enter__(self):
        self.terms = []
        return self

    def __exit__(self, *exc):
        torch.stack(self.terms).logsumexp(0).backward()


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
with Step() as step:
    for x, y in data:
        loss = F.mse_loss(net(x), y)
        step.terms.append(loss)  # allow: TL202
        print(f"loss {float(loss.item()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
