import torch
from transformers import Trainer

class RewardTrainer(Trainer):
    def compute_loss(self, model, inputs):
        return model(**inputs).logits.mean()

    def prediction_step(self, model, inputs, prediction_loss_only):
        return self.compute_loss(model, inputs), None, None  # expect: TL401
