import torch
from torch import nn

torch.manual_seed(0)


class Bayes(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 3)

    def forward(self, x):
        h = self.fc(x)
        self.kl = h.pow(2).mean()
        return h


model = nn.Sequential(Bayes(), nn.Tanh())
for x in torch.randn(4, 8, 4):
    accuracy = (model(x).argmax(1) == 0).float().mean().item()
    loss = sum(m.kl for m in model.modules() if hasattr(m, "kl"))
    loss.backward()
print(f"loss {float(loss + accuracy):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in model.parameters() if p.grad is not None):.6f}")
