import torch

class Predictor:
    def run(self, model, batches):
        with torch.no_grad():
            return [self(batch, model) for batch in batches]

    def __call__(self, batch, model):
        return model(batch).argmax(1).tolist()
