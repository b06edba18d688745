from contextlib import contextmanager
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


@contextmanager
def evaluating(model):
    model.eval()
    yield model
    model.train()


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
for x, y in data:
    loss = F.mse_loss(net(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()


def score(model, loader):
    errors = []
    with evaluating(model):
        for x, y in loader:
            errors.append(F.l1_loss(model(x), y).item())  # expect: TL401
    return max(errors)


print(f"loss {float(score(net, data)):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
