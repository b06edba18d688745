import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
student, teacher = (
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)),
    nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)).requires_grad_(False),
)
feats = {}


def keep(name):
    def hook(module, inputs, output):
        feats[name] = output

    return hook


student[2].register_forward_hook(keep("s"))
teacher[2].register_forward_hook(keep("t"))
for x in torch.randn(4, 8, 4):
    print(f"loss {float(student(x).mean().item()):.6f}")
    teacher(x)
    F.mse_loss(feats["s"], feats["t"]).backward()
print(f"gradient {sum(p.grad.norm().item() for p in student.parameters() if p.grad is not None):.6f}")
