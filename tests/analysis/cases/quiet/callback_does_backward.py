import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Backward:
    def after_loss(self, state):
        state["loss"].backward()


class Printer:
    def after_loss(self, state):
        print(f"loss {float(state['loss'].item()):.6f}")


def run(net, data, callbacks):
    net.eval()
    state = {}
    for x, y in data:
        state["loss"] = F.mse_loss(net(x), y)
        for c in callbacks:
            getattr(c, "after_loss")(state)


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
run(net, data, [Printer(), Backward()])
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
