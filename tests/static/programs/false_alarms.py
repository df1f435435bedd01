"""Correct code that a less careful reading would complain of."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn


def good_squeeze_of_fixed_channels(x: Float[Tensor, "batch d h w"]):
    return nn.Linear(8, 8)(F.adaptive_avg_pool2d(x, 1).squeeze())


def some_guard_by_bits(x: Float[Tensor, "batch 1 h 8"]):
    assert x.size(2) & 3 == 0
    return x + F.interpolate(F.max_pool2d(x, 4), scale_factor=4)


def some_guard_by_tensor(x: Float[Tensor, "batch 1 h w"]):
    if (torch.tensor(x.shape[2:]) % 4).any():
        raise ValueError("both sides must be multiples of 4")
    return x + F.interpolate(F.max_pool2d(x, 4), scale_factor=4)


def good_default_device(x: Float[Tensor, "batch d"]):
    with torch.device(x.device):
        ones = torch.ones(x.size(1))
    return x + ones


def good_resized_output():
    out = torch.empty(0)
    torch.add(torch.ones(3), 1, out=out)
    return out + torch.ones(3)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(8, 1)

    def forward(self, x: Float[Tensor, "batch 8"]):
        if not self.training:
            x[:, :1] = self.step(x)
        return self.step(x)


def good_decoding_in_place(x: Float[Tensor, "batch 8"]):
    return Decoder().eval()(x)


def good_variable_rebound_after_a_helper(x: Float[Tensor, "batch 8"]):
    def project(scale):
        return nn.Linear(8, 2)(x) * scale

    x = project(2)
    return x  # type is float32[batch, 2]


def good_one_warning_for_one_tensor(x: Float[Tensor, "batch 8"]):
    ramp = torch.arange(8)
    x = x + ramp  # warning: device, only on the CPU
    x = x * ramp
    return x - torch.ones(8)  # warning: device, only on the CPU


def some_empty_input_is_not_looked_at(x: Float[Tensor, "batch 3 8"]):
    return nn.BatchNorm1d(4)(x[1:])  # warning: shape, expects 4 channels
