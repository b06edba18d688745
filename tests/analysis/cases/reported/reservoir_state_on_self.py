"""Train the read-out of a stateful cell kept on the module."""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(3, 12), nn.Linear(12, 1)
        self.h = torch.zeros(4, 12)

    def forward(self, x):
        self.h = self.cell(x, self.h)  # expect: TL103
        return self.head(self.h)


model = Stream()
opt = torch.optim.SGD(model.head.parameters(), lr=0.1)
for x in torch.randn(15, 4, 3):
    loss = F.mse_loss(model(x), x[:, :1])
    opt.zero_grad()
    loss.backward(retain_graph=True)
    opt.step()
print(f"{loss.item():.5f}")
