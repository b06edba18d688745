import torch
from torch import nn

torch.manual_seed(0)


def forward_into(net, data, sink):
    for x, _ in data:
        sink.append(net(x))  # allow: TL202


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
data = [(b, b.sum(1, keepdim=True)) for b in torch.randn(6, 8, 4)]
box = {"outs": []}
forward_into(net, data, box["outs"])
loss = torch.cat(box["outs"]).std()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
