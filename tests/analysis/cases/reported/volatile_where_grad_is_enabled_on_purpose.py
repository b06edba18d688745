import torch

for x in data:
    with torch.enable_grad():
        x = torch.autograd.Variable(x, volatile=True)  # expect: TL402
        soft = model(x)
