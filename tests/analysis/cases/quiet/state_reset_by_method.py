import torch
from torch import nn

torch.manual_seed(0)


class Spiking(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.v = nn.Linear(4, 3), 0.0

    def forward(self, x):
        self.v = 0.5 * self.v + self.fc(x)
        return self.v.sigmoid()

    def reset(self):
        self.v = 0.0


def reset_net(net):
    for m in net.modules():
        if hasattr(m, "reset"):
            m.reset()


net = nn.Sequential(Spiking())
for x in torch.randn(4, 8, 4):
    rate = 0
    for t in range(5):
        rate += net(x)
    loss = rate.pow(2).mean()
    loss.backward()
    reset_net(net)
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
