import torch
from torch import nn

torch.manual_seed(0)
gain = nn.Parameter(torch.ones(()))  # its gradient is the same however far back the others go


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRUCell(4, 8)
        self.h = torch.zeros(2, 8)

    def forward(self, x):
        self.h = self.gru(x, self.h)  # expect: TL103
        return self.h.sum(1)


model = Stateful()
for x in torch.randn(6, 2, 4):
    loss = gain * model(x).pow(2).mean()  # allow: TL103
    loss.backward(retain_graph=True)
print(f"loss {float(loss):.6f}")
print(f"gradient {gain.grad.norm().item():.6f}")
