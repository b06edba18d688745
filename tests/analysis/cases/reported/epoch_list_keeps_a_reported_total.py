import torch

curve = []
for epoch in range(epochs):
    total = 0
    for x, y in loader:
        loss = criterion(model(x), y)
        loss.backward()
        total += loss  # expect: TL101
    curve.append(total / len(loader))
print(curve)
