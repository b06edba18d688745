import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))
opt = torch.optim.SGD(net.parameters(), 0.05)
for x in torch.randn(6, 8, 4):
    weak = net(x).softmax(1)  # expect: TL401
    confidence, labels = weak.max(1)
    mask = confidence.ge(0.3).float()
    loss = (F.cross_entropy(net(x + torch.randn_like(x)), labels, reduction="none") * mask).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
