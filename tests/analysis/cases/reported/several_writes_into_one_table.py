import torch
from torch import nn

class Votes(nn.Module):
    def __init__(self):
        super().__init__()
        self.accuracy = nn.Parameter(torch.ones(9))

    def forward(self, votes):
        table = torch.zeros(len(votes), 9)
        for i in range(len(votes)):
            for k in range(9):
                if votes[i] == k:
                    table[i, k] = self.accuracy[k].log()  # expect: TL301
                else:
                    table[i, k] = (1 - self.accuracy[k]).log()
        return table
