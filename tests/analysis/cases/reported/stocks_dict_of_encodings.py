"""Encode every ticker with one stacked LSTM."""

import torch
import torch.nn as nn

torch.manual_seed(0)
class Portfolio(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 16, num_layers=2, batch_first=True)
        self.proj = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, prices):
        signal = {}
        for ticker, series in prices.items():
            seq, _ = self.lstm(series)
            signal[ticker] = self.proj(seq[:, -1])  # expect: TL202
        return torch.cat(list(signal.values()), 1).softmax(1)


p = Portfolio()
opt = torch.optim.SGD(p.parameters(), lr=1.0)
for _ in range(2):
    gain = (p({f"T{i}": torch.randn(4, 20, 3) for i in range(12)}) * torch.randn(4, 12)).sum()
    opt.zero_grad()
    (-gain).backward()
    opt.step()
    print(f"{gain.item():.6f} {p.lstm.weight_ih_l0.grad.norm():.6f}")
