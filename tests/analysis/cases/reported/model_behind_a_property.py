import torch

class Trainer:
    @property
    def model(self):
        return self._model

    def scores(self, x):
        return self.model(x)

    def validate(self, batches):
        self.model.eval()
        for x in batches:
            print(self.scores(x).max().item())  # expect: TL401
