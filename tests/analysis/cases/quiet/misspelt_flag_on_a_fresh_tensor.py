import torch

table = torch.zeros(100, 8).float()
table.require_grad = False
