import torch

def perturb(model, x):
    model.eval()
    x.requires_grad_()
    scores = model(x)
    for _ in range(10):
        scores.max().backward()
        x = (x - x.grad.sign()).detach().requires_grad_()
        scores = model(x)
    return x
