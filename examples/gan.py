"""A GAN that learns a ring of points: two optimizers, and an average of the generator."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss
from shapesafe import Dim, Float

RADIUS = 2.0
LATENT = 4


@ss.checked
class Generator(nn.Module):
    def __init__(self, latent: Dim, hidden: int = 64) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(latent, hidden), nn.ReLU(), nn.Linear(hidden, hidden))
        self.head = nn.Linear(hidden, 2)

    def forward(self, noise: Float[Tensor, "batch latent"]) -> Float[Tensor, "batch 2"]:
        points: Tensor = self.head(self.body(noise).relu())
        return points


@ss.checked
class Critic(nn.Module):
    def __init__(self, hidden: int = 64) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, hidden), nn.ReLU(), nn.Linear(hidden, hidden))
        self.head = nn.Linear(hidden, 1)

    def forward(self, points: Float[Tensor, "batch 2"]) -> Float[Tensor, "batch"]:
        scores: Tensor = self.head(self.body(points).relu())
        return scores.squeeze(-1)


@ss.checked
def ring(batch: Dim) -> Float[Tensor, "batch 2"]:
    angle = 2 * math.pi * torch.rand(batch)
    return RADIUS * torch.stack([angle.cos(), angle.sin()], dim=1) + 0.05 * torch.randn(batch, 2)


@ss.checked
def critic_loss(
    critic: Critic, real: Float[Tensor, "batch 2"], fake: Float[Tensor, "batch 2"]
) -> Float[Tensor, ""]:
    return F.softplus(-critic(real)).mean() + F.softplus(critic(fake)).mean()


def main(steps: int = 2000) -> Float[Tensor, "1000 2"]:
    """Returns points from the averaged generator."""
    torch.manual_seed(0)
    generator, critic = Generator(LATENT), Critic()
    average = copy.deepcopy(generator).requires_grad_(False)
    # Swapping these two states is an error under mypy, and again at run time.
    generator_state = ss.init_optimizer(ss.Adam(lr=1e-3, betas=(0.5, 0.999)), generator)
    critic_state = ss.init_optimizer(ss.Adam(lr=4e-3, betas=(0.5, 0.999)), critic)
    for _ in range(steps):
        fake = generator(torch.randn(128, LATENT))
        ss.run_step(critic, critic_state, critic_loss(critic, ring(128), fake.detach()))
        ss.run_step(generator, generator_state, F.softplus(-critic(fake)).mean())
        latest = ss.flatten_parameters(generator)
        blend = ss.flatten_parameters(average).map(lambda old, new: old.lerp(new, 0.02), latest)
        ss.update_parameters(average, blend)
    points: Tensor = average(torch.randn(1000, LATENT))
    radii = points.norm(dim=1)
    print(f"radius of the generated points: {radii.mean():.2f} ± {radii.std():.2f} (true {RADIUS})")
    return points


if __name__ == "__main__":
    main()
