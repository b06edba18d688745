import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
x = torch.randn(16, 4)
opt = torch.optim.LBFGS(net.parameters(), max_iter=4)
history = []


def closure():
    opt.zero_grad()
    loss = net(x).sub(1).pow(2).mean()
    loss.backward()
    history.append(loss)  # expect: TL102
    return loss


for _ in range(2):
    opt.step(closure)
print(f"loss {float(history[0]):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
