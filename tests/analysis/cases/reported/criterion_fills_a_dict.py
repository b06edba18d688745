import torch

def terms_of(output, target):
    terms = {}
    terms["rate"] = output["bits"].mean()
    terms["loss"] = terms["rate"] + (output["image"] - target).pow(2).mean()
    terms["pixels"] = target.numel() * 2
    return terms

def train(codec, batches, optimizer):
    total = 0
    for batch in batches:
        terms = terms_of(codec(batch), batch)
        terms["loss"].backward()
        optimizer.step()
        total += terms["loss"]  # expect: TL101
    print(total)
