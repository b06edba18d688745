import torch
from torch import nn

torch.manual_seed(0)


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 6))
        self.head = nn.Linear(6, 1)

    def forward(self, patches):
        feats = [self.encoder(p).mean(0) for p in patches]  # expect: TL202
        return self.head(torch.stack(feats).max(0).values)


model = Bag()
loss = model(torch.randn(24, 32, 4)).pow(2).sum()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in model.parameters() if p.grad is not None):.6f}")
