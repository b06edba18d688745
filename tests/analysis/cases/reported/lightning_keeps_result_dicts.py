import lightning as L
import torch
from torch import nn


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(3, 2)
        self.results = []

    def training_step(self, batch, index):
        logits = self.net(batch[0])
        result = {"loss": nn.functional.cross_entropy(logits, batch[1]), "logits": logits}
        self.results.append(result)  # expect: TL102
        return result

    def on_train_epoch_end(self):
        self.log("loss", torch.stack([each["loss"] for each in self.results]).mean())
        self.results.clear()
