import torch
from torch import nn

class Matcher(nn.Module):
    def forward(self, proposals, picks):
        box_targets = torch.zeros(len(picks), 128, 4)
        for image in range(len(picks)):
            for at in picks[image]:
                box_targets[image, at] = proposals[image, at]
        return box_targets
