import torch
from torch import nn

torch.manual_seed(0)
gain = nn.Parameter(torch.ones(()))  # its gradient is the same however far back the others go
cell = nn.LSTMCell(4, 8)
h, c = torch.zeros(2, 8), torch.zeros(2, 8)
for x in torch.randn(6, 2, 4):
    h = h.detach()
    h, c = cell(x, (h, c))  # expect: TL103
    loss = gain * h.pow(2).mean()
    loss.backward(retain_graph=True)
print(f"loss {float(loss):.6f}")
print(f"gradient {gain.grad.norm().item():.6f}")
