import torch
from torch import nn

torch.manual_seed(0)


def repackage(h):
    if isinstance(h, torch.Tensor):
        return h.detach()
    return tuple(repackage(v) for v in h)


lstm = nn.LSTM(4, 8)
hidden = (torch.zeros(1, 2, 8), torch.zeros(1, 2, 8))
for chunk in torch.randn(4, 5, 2, 4):
    out, hidden = lstm(chunk, repackage(hidden))
    loss = out.pow(2).mean()
    loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in lstm.parameters() if p.grad is not None):.6f}")
