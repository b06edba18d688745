import torch
from torch import nn


class Trainer:
    def __init__(self):
        self.model = nn.Linear(4, 1)
        self.history = []
        self.average = {name: weight.data.clone() for name, weight in self.model.named_parameters()}

    def record(self):
        self.history.append(self.loss)  # expect: TL102

    def update_average(self):
        for name, weight in self.model.named_parameters():
            mixed = 0.1 * weight + 0.9 * self.average[name]
            self.average[name] = mixed.clone()  # expect: TL101

    def fit(self, batches):
        for x in batches:
            self.loss = self.model(x).pow(2).mean()
            self.loss.backward()
            self.record()
            self.update_average()
        print(self.history, self.average)


Trainer().fit(torch.randn(9, 3, 4))
