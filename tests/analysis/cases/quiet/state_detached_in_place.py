"""State cut with detach_ in a loop."""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
lstm, out = nn.LSTM(3, 8), nn.Linear(8, 3)
opt = torch.optim.Adam([*lstm.parameters(), *out.parameters()])
state = (torch.zeros(1, 2, 8), torch.zeros(1, 2, 8))
for x in torch.randn(4, 5, 2, 3):
    y, state = lstm(x, state)
    loss = F.mse_loss(out(y), x)
    state = tuple(s.clone() for s in state)
    for s in state:
        s.detach_()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(f"loss {loss.item():.6f}")
