import torch
from torch import nn

torch.manual_seed(0)


class Hier(nn.Module):
    def __init__(self):
        super().__init__()
        self.sentence = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Dropout(0.3), nn.Linear(32, 8))
        self.doc = nn.GRU(8, 8)

    def forward(self, tokens):
        vectors = []
        for i, chunk in enumerate(tokens.split(10)):
            h = self.sentence(chunk * (i + 1))
            vectors.append(h.mean(0))  # expect: TL202
        return self.doc(torch.stack(vectors))[1]


model = Hier()
loss = model(torch.randn(200, 4)).pow(2).sum()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in model.parameters() if p.grad is not None):.6f}")
