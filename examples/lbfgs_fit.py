"""Fit a damped oscillation with LBFGS, and take error bars from the Hessian."""

import torch
from torch import Tensor, nn

import shapesafe as ss
from shapesafe import Float64

TRUTH = {"amplitude": 2.0, "decay": 0.3, "frequency": 1.7}
NOISE = 0.05


@ss.checked
class Oscillation(nn.Module):
    def __init__(self, amplitude: float, decay: float, frequency: float) -> None:
        super().__init__()
        self.amplitude = nn.Parameter(torch.tensor(amplitude, dtype=torch.float64))
        self.decay = nn.Parameter(torch.tensor(decay, dtype=torch.float64))
        self.frequency = nn.Parameter(torch.tensor(frequency, dtype=torch.float64))

    def forward(self, time: Float64[Tensor, "points"]) -> Float64[Tensor, "points"]:
        return self.amplitude * torch.exp(-self.decay * time) * torch.cos(self.frequency * time)


@ss.checked
def negative_log_likelihood(
    model: Oscillation, time: Float64[Tensor, "points"], measured: Float64[Tensor, "points"]
) -> Float64[Tensor, ""]:
    residuals: Tensor = (model(time) - measured) / NOISE
    return residuals.square().sum() / 2


def main() -> dict[str, tuple[float, float]]:
    """Returns each parameter's estimate and standard error."""
    torch.manual_seed(0)
    time = torch.linspace(0, 10, 200, dtype=torch.float64)
    measured = Oscillation(**TRUTH)(time).detach() + NOISE * torch.randn_like(time)

    model = Oscillation(amplitude=1.0, decay=0.5, frequency=1.5)
    state = ss.init_optimizer(ss.LBFGS(max_iter=100, line_search_fn="strong_wolfe"), model)
    # LBFGS evaluates the loss many times in one step, so it takes a function of the model.
    ss.run_step(model, state, lambda model: negative_log_likelihood(model, time, measured))

    curvature = ss.hessian(negative_log_likelihood)(model, time, measured)
    errors = torch.stack([torch.stack(row) for row in curvature]).inverse().diagonal().sqrt()
    fit = {}
    for (name, value), error in zip(ss.flatten_parameters(model).items(), errors, strict=True):
        fit[name] = value.item(), error.item()
        print(f"{name:>9} = {value.item():.3f} ± {error:.3f} (true {TRUTH[name]})")
    return fit


if __name__ == "__main__":
    main()
