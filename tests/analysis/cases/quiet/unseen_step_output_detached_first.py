import torch

def run_epoch(system, batches, optimizer):
    kept = []
    for batch in batches:
        result = system.step_on(batch)
        result["loss"].backward()
        optimizer.step()
        result["loss"] = result["loss"].detach()
        kept.append(result)
    return system.summarise(kept)
