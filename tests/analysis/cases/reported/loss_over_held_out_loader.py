import torch
import torch.nn.functional as F

class Client:
    def distance_to(self, model):
        total = 0
        for x, y in self.val_loader:
            total += F.cross_entropy(model(x), y)  # expect: TL401
        return total

    def report(self):
        print(self.distance_to(self.old).item())
