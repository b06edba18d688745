import torch
from torch import nn

torch.manual_seed(0)


class Tap:
    def __init__(self, layer):
        self.outputs = []
        layer.register_forward_hook(self)

    def __call__(self, module, inputs, output):
        self.outputs.append(output)


net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)).eval()
tap = Tap(net[1])
for x in torch.randn(4, 8, 4):
    label = net(x).argmax(1)
    loss = tap.outputs.pop().pow(2).mean()
    loss.backward()
print(label.tolist())
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in net.parameters() if p.grad is not None):.6f}")
