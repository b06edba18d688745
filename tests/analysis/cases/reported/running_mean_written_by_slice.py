import torch
from torch import nn

class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        if self.training and self.standing:
            self.mean[:] = self.mean + x.mean(0).data
        elif self.training:
            self.mean[:] = 0.9 * self.mean + 0.1 * x.mean(0)  # expect: TL101
        return x
