import torch
from torch import nn

policy = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
state, total = world.reset(), 0
for _ in range(50):
    state = torch.FloatTensor(state)
    scores = policy(state)
    state, reward = world.step(scores.argmax().item())
    total += scores.max() * reward
total.backward()
