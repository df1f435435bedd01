import math

import torch
import torch.nn.functional as F
from torch import nn

STEPS, BATCH = 100, 24
betas = torch.linspace(1e-4, 0.02, STEPS)
alpha_bar = torch.cumprod(1 - betas, dim=0)


def time_features(t, width):
    rates = torch.exp(-math.log(10000) * torch.arange(width // 2) / (width // 2))
    angles = t[:, None].float() * rates[None]
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class Denoiser(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.width = width
        self.first = nn.Conv2d(1, width, 3, padding=1)
        self.last = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, x, t):
        return self.last(F.silu(self.first(x) + time_features(t, self.width)[..., None, None]))


@torch.no_grad()
def sample(model, count):
    x = torch.randn(count, 1, 14, 14)
    for step in reversed(range(STEPS)):
        t = torch.full((count,), step, dtype=torch.long)
        beta, bar = betas[t], alpha_bar[t]
        x = (x - beta / (1 - bar).sqrt() * model(x, t)) / (1 - beta).sqrt()
        if step > 0:
            x = x + beta.sqrt() * torch.randn_like(x)
    return x


images = torch.rand(240, 1, 14, 14) * 2 - 1
model = Denoiser()
optimizer = torch.optim.Adam(model.parameters(), 2e-4)
for step in range(1, 41):
    clean = images[torch.randint(len(images), (BATCH,))]
    t = torch.randint(0, STEPS, (BATCH,))
    noise = torch.randn_like(clean)
    bar = alpha_bar[t].view(-1, 1, 1, 1)
    loss = F.mse_loss(model(bar.sqrt() * clean + (1 - bar).sqrt() * noise, t), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(step, sample(model, 8).std().item())
