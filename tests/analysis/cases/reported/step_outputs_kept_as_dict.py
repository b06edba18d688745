import lightning as L

class Forecaster(L.LightningModule):
    def __init__(self, criterion):
        super().__init__()
        self.criterion, self.outputs = criterion, []

    def training_step(self, batch, index):
        record = {"loss": self.criterion(self(batch[0]), batch[1]), "count": 3}
        self.outputs.append(record)  # expect: TL102
        return record
