import torch
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, dropout=0.0)
x = torch.randn(2, 5, 8)
loss = layer(x).pow(3).mean()
loss.backward()
held_out, bias = torch.randn(8, 5, 8), torch.randn(5, 5)


def evaluate(model):
    model.eval()
    return model(held_out, bias).pow(3).sum().item()  # expect: TL401


print(f"loss {float(evaluate(layer)):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in layer.parameters() if p.grad is not None):.6f}")
