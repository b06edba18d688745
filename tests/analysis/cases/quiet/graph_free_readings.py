import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
a = b = c = d = e = 0
notes = []
for x, y in data:
    out = net(x)
    loss = F.mse_loss(out, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    a += loss.data
    b += float(loss)
    c += (out > 0).sum() + out.argmax() + out.topk(2, dim=0)[1].sum() + out.long().sum()
    d += out.size(0) + out.numel() + len(out) + out.shape[1] + torch.zeros_like(out).sum()
    e += net[0].weight.grad.norm() + torch.nn.utils.clip_grad_norm_(net.parameters(), 9.0)
    notes.append((f"{loss:.3f}", "%.2f" % loss, out.tolist(), out.max(0).indices, out.isnan().any()))
print(f"loss {float(a + b + c + d + e):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
