from torch import nn

class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))

    def forward(self, series):
        mixed = []
        for x in series:
            mixed.append(self.mix(x))
        return mixed
