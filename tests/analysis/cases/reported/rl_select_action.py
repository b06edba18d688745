import torch
from torch import nn

torch.manual_seed(0)


class Agent:
    def __init__(self):
        self.q = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))

    def select_action(self, state):
        return self.q(state).argmax().item()  # expect: TL401

    def learn(self, s, a):
        loss = (self.q(s)[a] - 1).pow(2)
        loss.backward()
        return loss.item()


agent = Agent()
for s in torch.randn(6, 4):
    print(f"loss {float(agent.learn(s, agent.select_action(s))):.6f}")
print(f"gradient {sum(p.grad.norm().item() for p in agent.q.parameters() if p.grad is not None):.6f}")
