"""MAML: learn initial weights from which one gradient step fits any sine wave."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import shapesafe as ss
from shapesafe import Dim, Float

INNER_RATE = 0.01


@ss.checked
class Regressor(nn.Module):
    def __init__(self, hidden: int = 40) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(1, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )

    def forward(self, x: Float[Tensor, "points 1"]) -> Float[Tensor, "points 1"]:
        y: Tensor = self.layers(x)
        return y


@ss.checked
def sine_wave(points: Dim) -> tuple[Float[Tensor, "points 1"], Float[Tensor, "points 1"]]:
    amplitude, phase = 0.1 + 4.9 * torch.rand(1), math.pi * torch.rand(1)
    x = 10 * torch.rand(points, 1) - 5
    return x, amplitude * torch.sin(x + phase)


@ss.checked
def adapted_loss(
    model: Regressor, x: Float[Tensor, "points 1"], y: Float[Tensor, "points 1"]
) -> Float[Tensor, ""]:
    """The error on the odd points after one step on the even ones."""
    weights = ss.to_dependent(ss.flatten_parameters(model))
    support = F.mse_loss(ss.call_with(model, weights, x[::2]), y[::2])
    grads = ss.grad(support, weights, create_graph=True)
    adapted = weights.map(lambda weight, gradient: weight - INNER_RATE * gradient, grads)
    return F.mse_loss(ss.call_with(model, adapted, x[1::2]), y[1::2])


def mean_loss(model: Regressor, waves: list[tuple[Tensor, Tensor]]) -> Tensor:
    return torch.stack([adapted_loss(model, x, y) for x, y in waves]).mean()


def main(steps: int = 1000) -> tuple[float, float]:
    """Returns the error on unseen waves after one step: before meta-training, and after."""
    torch.manual_seed(0)
    model = Regressor()
    state = ss.init_optimizer(ss.Adam(lr=5e-3), model)
    unseen = [sine_wave(20) for _ in range(50)]
    before = mean_loss(model, unseen).item()
    for _ in range(steps):
        model, state = ss.run_step(
            model, state, mean_loss(model, [sine_wave(20) for _ in range(4)])
        )
    after = mean_loss(model, unseen).item()
    print(f"error after one step on an unseen wave: {before:.2f} at first, {after:.2f} with MAML")
    return before, after


if __name__ == "__main__":
    main()
