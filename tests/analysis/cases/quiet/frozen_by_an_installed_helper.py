import copy

from torch import nn
from toolbox import utils

class Twin(nn.Module):
    def __init__(self):
        super().__init__()
        self.online = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        self.target_net = copy.deepcopy(self.online)
        utils.deactivate_requires_grad(self.target_net)

    def targets(self, x):
        return self.target_net(x).detach()
