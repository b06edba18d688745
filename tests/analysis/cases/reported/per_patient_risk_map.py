"""Remember the last risk score of each patient."""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
risk = nn.Sequential(nn.Linear(6, 12), nn.SELU(), nn.Linear(12, 1))
opt = torch.optim.SGD(risk.parameters(), lr=0.01)
cohort = {f"p{i}": torch.randn(5, 6) for i in range(20)}
latest = dict()
for pid, visits in cohort.items():
    score = risk(visits).mean()
    latest[pid] = {"visits": len(visits), "score": score.sigmoid()}  # expect: TL102
    opt.zero_grad()
    F.softplus(score).backward()
    opt.step()
print(f"{latest['p7']['score'].item():.5f}")
