import torch

def evaluate(model, batches, probe):
    model.eval()
    for x, y in batches:
        probe.attribute(model(x), y)
