import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def set_requires_grad(nets, flag):
    for n in nets:
        for p in n.parameters():
            p.requires_grad = flag


teacher = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
set_requires_grad([teacher], False)
teacher.eval()
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
targets = []
for x, _ in data:
    targets.append(teacher(x))
    loss = F.mse_loss(net(x), targets[-1].detach())
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
