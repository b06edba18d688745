import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]


def adapt(out):
    out.pow(2).mean().backward()
    opt.step()


def evaluate(model, loader, on_output=None):
    model.eval()
    error = 0.0
    for x, y in loader:
        out = model(x)
        error += F.mse_loss(out, y).item()
        if on_output is not None:
            on_output(out)
    return error


print(f"loss {float(evaluate(net, data, on_output=adapt)):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
