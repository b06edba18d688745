import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
teacher, student = (
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)),
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)),
)
opt = torch.optim.SGD(student.parameters(), 0.05)
teacher.eval()
for x in torch.randn(6, 8, 4):
    loss = F.mse_loss(student(x), teacher(x).detach())  # expect: TL401
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in student.parameters() if p.grad is not None):.6f}")
