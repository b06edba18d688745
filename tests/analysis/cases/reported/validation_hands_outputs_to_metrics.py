import torch

def validate(model, batches, scorer):
    model.eval()
    for x, y in batches:
        scorer.update(model(x), y)  # expect: TL401
    return scorer.result()
