import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Experiment:
    def __init__(self, net, data):
        self.net, self.data = net, data

    @property
    def test_error(self):
        self.net.eval()
        x, y = self.data[0]
        return (self.net(x) - y).abs().mean().item()  # expect: TL401


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
held_out = [(b, b.sum(1, keepdim=True)) for b in torch.randn(1, 64, 4)]
for x, y in data:
    loss = F.mse_loss(net(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(Experiment(net, held_out).test_error):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
