from dataclasses import dataclass

import torch
from torch import nn

@dataclass
class Result:
    scores: torch.Tensor = None
    picks: list = None

net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
head = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2))

def run(x):
    result = Result()
    result.scores = net(x)
    result.picks = result.scores.argmax(1).tolist()
    return result

for x in loader:
    result = run(x)
    head(result.scores).sum().backward()
