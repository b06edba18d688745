import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
body, head = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)), nn.Linear(3, 1)
for p in body.parameters():
    p.require_grad = False  # expect: TL403
opt = torch.optim.SGD(head.parameters(), 0.05)
for x, y in [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]:
    loss = F.mse_loss(head(body(x)), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in head.parameters() if p.grad is not None):.6f}")
