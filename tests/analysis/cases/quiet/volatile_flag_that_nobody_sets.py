import torch
from torch.autograd import Variable

def wrap(x, volatile=False):
    return Variable(x, volatile=volatile)

print(wrap(torch.ones(3)))
