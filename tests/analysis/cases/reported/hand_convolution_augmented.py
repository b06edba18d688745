import torch
from torch import nn

torch.manual_seed(0)


class Conv(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(2, 2))

    def forward(self, img):
        out = torch.zeros(3, 3, dtype=torch.float64)
        for r in range(3):
            for c in range(3):
                for k in range(2):
                    out[r, c] += (img[r + k, c : c + 2] * self.kernel[k]).sum()  # expect: TL301
        return out


conv = Conv()
loss = conv(torch.randn(4, 4)).pow(2).sum()
loss.backward()
print(f"loss {float(loss):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in conv.parameters() if p.grad is not None):.6f}")
