import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Callback:
    def on_batch_end(self, loss):
        pass


class LossLogger(Callback):
    def __init__(self):
        self.total = 0

    def on_batch_end(self, loss):
        self.total += loss  # allow: TL101


def fit(net, opt, data, callbacks):
    for x, y in data:
        loss = F.mse_loss(net(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        for callback in callbacks:
            callback.on_batch_end(loss)  # expect: TL101


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
logger = LossLogger()
fit(net, opt, data, [Callback(), logger])
print(f"loss {float(logger.total):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
