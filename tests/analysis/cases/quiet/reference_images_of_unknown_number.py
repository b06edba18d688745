import torch
from torch import nn

class Pose(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(6, 8, 3), nn.ReLU(), nn.Conv2d(8, 6, 3))

    def forward(self, target, references):
        poses = []
        for reference in references:
            poses.append(self.encoder(torch.cat([target, reference], 1)))
        return torch.cat(poses, 1)
