from torch.autograd import Variable
import torch
from torch import nn

torch.manual_seed(0)
cell = nn.GRUCell(4, 8)
h = Variable(torch.zeros(2, 8))
for x in torch.randn(5, 2, 4):
    h = cell(x, h)
    loss = h.pow(2).mean()
    loss.backward()
    h = Variable(h.data)
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in cell.parameters() if p.grad is not None):.6f}")
