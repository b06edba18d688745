import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]


def show(loss):
    print(f"loss {float(loss.item()):.6f}")


HANDLERS = {"test": show, "train": lambda loss: loss.backward()}


def evaluate(mode):
    net.eval()
    for x, y in data:
        HANDLERS[mode](F.mse_loss(net(x), y))


for mode in HANDLERS:
    evaluate(mode)
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
