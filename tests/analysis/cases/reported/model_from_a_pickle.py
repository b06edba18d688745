import torch

model = torch.load("upscaler.pt")
picture = model(torch.load("picture.pt"))  # expect: TL401
print(picture[0].detach().numpy())
