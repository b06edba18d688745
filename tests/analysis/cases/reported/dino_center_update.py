import torch
from torch import nn

torch.manual_seed(0)


class CenteredLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen_mean", torch.zeros(3))

    def forward(self, z):
        self.seen_mean = 0.9 * self.seen_mean + 0.1 * z.mean(0)  # expect: TL101
        return (z - 1).pow(2).mean()


net, criterion = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)), CenteredLoss()
opt = torch.optim.SGD(net.parameters(), 0.05)
for x in torch.randn(6, 8, 4):
    loss = criterion(net(x))
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(criterion.seen_mean.sum()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
