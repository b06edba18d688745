import torch
from torch import nn

torch.manual_seed(0)


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.requires_grad = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)), True

    def forward(self, x):
        with torch.set_grad_enabled(self.requires_grad):
            return self.body(x)


backbone, head = Backbone(), nn.Linear(1, 1)
backbone.requires_grad = False
loss = head(backbone(torch.randn(8, 4))).pow(2).mean()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in head.parameters() if p.grad is not None):.6f}")
