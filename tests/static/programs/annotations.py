"""Aliases, locals, results, optional arguments, `Dim` and markers."""

from __future__ import annotations

from typing import Annotated, TypeAlias

import jaxtyping
import torch
from torch import Tensor, nn

import shapesafe as ss
from shapesafe import CPU, CUDA, Dim, Float, Float32, Grad, Int, NoGrad

Rows: TypeAlias = jaxtyping.Float[Tensor, "batch 8"]
OnGpu = Annotated[jaxtyping.Float[Tensor, "batch 8"], CUDA]


def norm(x: Float[Tensor, "*lead d"], gain: Float[Tensor, "d"]) -> Float[Tensor, "*lead d"]:
    return x / x.norm(dim=-1, keepdim=True) * gain  # type is float[*lead, d]


def good_alias(x: Rows) -> Rows:
    return norm(x, x[0])  # type is float[batch, 8]


def bad_result(x: Rows) -> Rows:
    return x[:, :4]  # error: shape, the result of bad_result


def bad_argument(x: Rows):
    return norm(x, x[0, :4])  # error: shape, argument gain of norm


def some_swapped_axes(x: jaxtyping.Float[Tensor, "n m"]) -> jaxtyping.Float[Tensor, "n m"]:
    return x.T  # warning: shape, only when n == m


def good_local(x: Rows):
    found: Float[Tensor, "batch kept"] = x[:, :3]
    lost: Float[Tensor, "batch kept"] = eval("found")  # type is float[batch, 3]
    return found, lost


def wrong_local(x: Rows):
    total: Float[Tensor, "batch 8"] = x.sum(1)  # error: shape
    return total


def masked(x: Float[Tensor, "batch n 8"], mask: Float[Tensor, "batch n"] | None = None):
    if mask is not None:
        x = x * mask[..., None]
    return x  # type is float[batch, n, 8]


def wrongly_masked(x: Float[Tensor, "batch 4 8"], mask: Float[Tensor, "batch 4"] | None = None):
    return x if mask is None else x * mask  # error: shape


class Head(nn.Module):
    def __init__(self, features: Dim, classes: Dim):
        super().__init__()
        self.layer = nn.Linear(features, classes)

    def forward(self, x: Float[Tensor, "batch features"]) -> Float[Tensor, "batch classes"]:
        return self.layer(x)


def bad_dim(x: Rows):
    return Head(4, 2)(x)  # error: shape


def good_set_dims(x: Rows):
    head = Head(8, 2)
    head.layer = nn.Linear(8, 5)
    ss.set_dims(head, classes=5)
    return head(x)  # type is float32[batch, 5]


def positions(n: Dim) -> Int[Tensor, "n"]:
    return torch.arange(n + 1)  # error: shape


def good_fixed_axis(x: jaxtyping.Float[Tensor, "batch d"]):
    return nn.Linear(8, 2)(x.view(x.shape[0], 2, -1).flatten(1))


def some_fixed_batch(x: Rows):
    return x.view(4, 8)  # warning: shape, only when batch == 4


def bad_check():
    x = ss.example(Float[Tensor, "n 3"], n=2)  # type is float32[2, 3]
    return ss.check(x, Float[Tensor, "n n"])  # error: shape


def mixed_devices(x: OnGpu, y: Float[Tensor, "batch 8", CPU]):
    return x + y  # error: device


def only_on_the_cpu(x: Rows):
    return x + torch.arange(8)  # warning: device, only on the CPU


def follows_the_setting(x: Rows):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return x.to(device) + torch.arange(8, device=device)


def forgot_to_move():
    return nn.Linear(2, 2).cuda()(torch.ones(2))  # error: device


def detached(x: Float32[Tensor, "n", Grad]) -> Float32[Tensor, "n", NoGrad]:
    with torch.no_grad():
        y = x * 2
    return y + x  # warning: grad, only if it is called under torch.no_grad()


def malformed(
    x: Float[Tensor, "batch, d"],  # error: annotation, Remove the commas
    y: Float[Tensor],  # error: annotation
    z: Float[Tensor, "n", CPU, CUDA],  # error: annotation, contradict
): ...
