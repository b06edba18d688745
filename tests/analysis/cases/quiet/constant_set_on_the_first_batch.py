import torch
from torch import nn

class Contrast(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("settings", torch.tensor([0.07, -1.0]))

    def forward(self, scores):
        if self.settings[1].item() < 0:
            self.settings[1] = scores.mean()
        return scores / self.settings[1].item()
