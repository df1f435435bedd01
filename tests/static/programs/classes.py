"""Modules, inheritance, properties, configs and containers."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, TypedDict

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn


@dataclass
class Config:
    width: int = 8
    heads: int = 2
    stages: list = field(default_factory=lambda: [4, 6])

    def __post_init__(self):
        self.inner = 4 * self.width

    @property
    def head_width(self):
        return self.width // self.heads


class Base(nn.Module):
    expansion = 1

    def __init__(self, width):
        super().__init__()
        self.body = nn.Linear(width, self.expansion * width)

    def forward(self, x):
        return self.body(x)


class Wide(Base):
    expansion = 3

    def forward(self, x):
        return super().forward(x).unsqueeze(1)

    @classmethod
    def of(cls, config):
        return cls(config.width)


def good_inheritance(x: Float[Tensor, "batch 8"]):
    return Wide.of(Config())(x)  # type is float32[batch, 1, 24]


def good_config(x: Float[Tensor, "batch 8"]):
    config = replace(Config(), heads=4)
    return x.new_ones(config.head_width, config.inner, *config.stages)  # type is float[2, 32, 4, 6]


class Containers(nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.heads = nn.ModuleDict({"one": nn.Linear(widths[-1], 1)})
        self.heads["two"] = nn.Linear(widths[-1], 2)
        self.scales = nn.ParameterList([torch.ones(2)])
        self.register_buffer("shift", torch.zeros(2))
        for index in range(2):
            setattr(self, f"norm{index}", nn.LayerNorm(widths[index + 1]))

    def forward(self, x, head):
        for index, layer in enumerate(self.layers):
            x = getattr(self, f"norm{index}")(layer(x))
        return self.heads[head](x) * self.scales[0] + self.shift


def good_containers(x: Float[Tensor, "batch 8"]):
    return Containers([8, 5, 3])(x, "two")  # type is float32[batch, 2]


def bad_sequential(x: Float[Tensor, "batch 8"]):
    net = nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(5, 2))
    hidden = net[:2](x)  # type is float32[batch, 4]
    return net(x), hidden  # error: shape, net[2] expects 5 features, got 4


def good_replaced_head(x: Float[Tensor, "batch 8"]):
    model = Base(8)
    model.body = nn.Linear(model.body.in_features, 3)
    return model(x)  # type is float32[batch, 3]


def good_cast():
    model = Containers([8, 5, 3]).double()
    return model(torch.ones(2, 8, dtype=torch.float64), "one")  # type is float64[2, 2]


def bad_cast():
    layer = nn.Linear(8, 2)
    layer.half()
    return layer(torch.ones(2, 8))  # error: dtype


class EvalOnly(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 2)

    def forward(self, x: Float[Tensor, "batch n 8"]):
        if not self.training:
            x = x.flatten(1)[:, :4]
        return self.head(x)  # error: shape, when not training


def some_mode(x: Float[Tensor, "batch n 8"], training: bool):
    return EvalOnly().train(training)(x)


class NeverBuilt(nn.Module):
    """Wrong for every width, so it needs no instance."""

    def __init__(self, width: int, depth: int):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(width, width) for _ in range(depth)])
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x: Float[Tensor, "batch d"]):
        for block in self.blocks:
            x = block(x)
        return self.down(self.up(x))  # error: shape, expects 2*width features, got 4*width


class Cached(nn.Module):
    """What `decode` finds in the cache is not what the constructor left there."""

    def __init__(self):
        super().__init__()
        self.cache = torch.zeros(0)

    def prefill(self, x: Float[Tensor, "batch 8"]):
        self.cache = x

    def decode(self, x: Float[Tensor, "batch 8"]):
        return x + self.cache


def good_state(x: Float[Tensor, "batch 8"]):
    model = Cached()
    model.prefill(x)
    return model.decode(x)  # type is float[batch, 8]


class Batch(NamedTuple):
    tokens: Int[Tensor, "batch n"]
    weights: Float[Tensor, "batch"]


def weighted(batch: Batch):
    return batch.tokens * batch.weights[:, None]  # type is float[batch, n]


def good_record(tokens: Int[Tensor, "batch n"], weights: Float[Tensor, "batch"]):
    return weighted(Batch(tokens, weights))


class Labelled(TypedDict):
    rows: Float[Tensor, "batch 8"]
    labels: Int[Tensor, "batch"]


def misweighted(batch: Labelled):
    return batch["rows"] @ batch["rows"].new_ones(4)  # error: shape


def misaligned(batch: Batch):
    return batch.tokens * batch.weights  # warning: shape


class Template(nn.Module):
    """Never built itself, so its placeholders are not its real sizes."""

    width = 0

    def __init__(self):
        super().__init__()
        self.out = nn.Linear(self.width, 2)

    def forward(self, x: Float[Tensor, "batch 8"]):
        return self.out(x)


class Filled(Template):
    width = 8


class SetUpLater(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(1, 2)

    def setup(self, width):
        self.head = nn.Linear(width, 2)

    def forward(self, x: Float[Tensor, "batch 8"]):
        return self.head(x)


def good_late_sizes(x: Float[Tensor, "batch 8"]):
    model = SetUpLater()
    model.setup(8)
    return model(x) + Filled()(x)


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x[:, ::2]


def good_own_function(x: Float[Tensor, "batch 8"]):
    return Halve.apply(x)  # type is float[batch, 4]
