import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, x, labels):
        logits = self.body(x)
        return {"loss": F.mse_loss(logits, labels), "logits": logits}


model = Model()
opt = torch.optim.SGD(model.parameters(), 0.05)
kept = []
for x, y in [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]:
    outputs = model(x=x, labels=y)
    opt.zero_grad()
    outputs["loss"].backward()
    opt.step()
    kept.append(outputs["logits"])  # expect: TL102
print(f"loss {float(torch.cat(kept).mean().item()):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in model.parameters() if p.grad is not None):.6f}")
