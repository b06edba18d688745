import torch

for real in loader:
    optimizer.zero_grad()
    critic_loss = -discriminator(real).mean()
    penalty = weight_penalty()
    penalty.backward()
    optimizer.step()
    print(critic_loss.item())
