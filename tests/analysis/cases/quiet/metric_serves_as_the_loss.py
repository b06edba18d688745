import torch
from torchmetrics.functional.image import structural_similarity_index_measure
from torchmetrics.image import PeakSignalNoiseRatio

psnr = PeakSignalNoiseRatio(1.0)
net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1), torch.nn.ReLU(), torch.nn.Conv2d(8, 3, 1))
for noisy, clean in loader:
    (-psnr(net(noisy), clean)).backward()
    (-structural_similarity_index_measure(net(clean), clean)).backward()
