import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
emb, cell, out = nn.Embedding(7, 4), nn.GRUCell(4, 8), nn.Linear(8, 7)
loss = F.cross_entropy(out(cell(emb(torch.tensor([0])))), torch.tensor([1]))
loss.backward()


def translate(limit):
    token, h, words = torch.tensor([0]), torch.zeros(1, 8), []
    while len(words) < limit:
        h = cell(emb(token), h)  # expect: TL401
        token = out(h).argmax(1)
        words.append(token.item())
    return words


print(translate(6))
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in cell.parameters() if p.grad is not None):.6f}")
