import queue
import torch
from torch import nn

torch.manual_seed(0)
first, second = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)), nn.Linear(3, 1)
waiting = queue.Queue()
for x in torch.randn(4, 8, 4):
    h = first(x)
    cut = h.detach().requires_grad_()
    loss = second(cut).pow(2).mean()
    loss.backward()
    waiting.put((h, cut.grad))
while not waiting.empty():
    h, g = waiting.get()
    h.backward(g)
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in first.parameters() if p.grad is not None):.6f}")
