import torch

def run_epoch(system, batches, optimizer):
    kept = []
    for batch in batches:
        optimizer.zero_grad()
        result = system.step_on(batch)
        result["loss"].backward()
        optimizer.step()
        kept.append(result)  # expect: TL102
    return system.summarise(kept)
