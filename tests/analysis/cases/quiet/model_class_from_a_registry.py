import torch
from zoo import find

def evaluate(name, weights):
    Model = find(name)
    model = Model(weights.shape[0])
    model.eval()
    print(model)
