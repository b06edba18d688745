import torch

@torch.no_grad()
def continue_text(model, text, length):
    newest, cache = text, None
    for _ in range(length):
        logits, cache = model(newest, cache)
        newest = torch.multinomial(logits[:, -1].softmax(-1), 1)
        text = torch.cat((text, newest), dim=1)
    return text
