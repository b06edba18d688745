"""Each frame's loss uses the previous frame's output."""

import torch
import torch.nn as nn

torch.manual_seed(0)
style = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 6))
opt = torch.optim.Adam(style.parameters())
for clip in torch.randn(3, 10, 2, 6):
    before, loss = None, 0
    for frame in clip:
        now = style(frame)
        if before is not None:
            loss += (now - before).abs().mean()
        before = now
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(f"loss {loss.item():.6f}")
