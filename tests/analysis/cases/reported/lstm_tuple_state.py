import torch
from torch import nn

torch.manual_seed(0)
gain = nn.Parameter(torch.ones(()))  # its gradient is the same however far back the others go
lstm, head = nn.LSTM(4, 8), nn.Linear(8, 1)
state = None
for chunk in torch.randn(5, 6, 2, 4):
    out, state = lstm(chunk, state)  # expect: TL103
    loss = gain * head(out).pow(2).mean()
    loss.backward(retain_graph=True)
print(f"loss {float(loss):.6f}")
print(f"gradient {gain.grad.norm().item():.6f}")
