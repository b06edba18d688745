import torch

def widen(old, new):
    for dim in range(new.dim()):
        old = torch.cat([old, new.narrow(dim, 0, 1)], dim=dim)
    return old
