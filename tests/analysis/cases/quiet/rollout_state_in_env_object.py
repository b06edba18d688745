import torch
from torch import nn

torch.manual_seed(0)


class Sim:
    def __init__(self):
        self.state = torch.ones(4)

    def step(self, action):
        self.state = self.state + 0.1 * action
        return self.state.pow(2).sum()


policy, sim, cost = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)), Sim(), 0
for t in range(10):
    cost += sim.step(policy(sim.state))
cost.backward()
print(f"loss {float(cost):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in policy.parameters() if p.grad is not None):.6f}")
