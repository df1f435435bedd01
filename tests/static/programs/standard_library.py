"""The ways in which settings and sizes reach a model."""

import math
import re
from dataclasses import KW_ONLY, dataclass, field, fields

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(kw_only=True)
class Common:
    seed: int = 0


@dataclass
class Config(Common):
    heads: int = field(default=1, kw_only=True)
    width: int = 2
    _: KW_ONLY
    depth: int = 3


@dataclass
class Wide(Config):
    extra: int = 1


def good_keyword_only_fields():
    config = Wide(5, 7)
    sizes = [getattr(config, f.name) + 1 for f in fields(config)]
    return torch.ones(sizes)  # type is float32[1, 2, 6, 4, 8]


def settings(rows=2, columns=3):
    return dict(locals())


def good_locals():
    return torch.ones(*settings(columns=5).values())  # type is float32[2, 5]


def good_sizes_from_text():
    _, kernel, _ = re.split(r"(\d.*)", "k3")
    sizes = [int(n) for n in re.findall(r"\d+", re.sub("x", "_", "4x5"))]
    return torch.ones(int(kernel), np.sum(sizes), math.comb(4, 2))  # type is float32[3, 9, 6]


def good_dear_patterns_are_not_run():
    return torch.ones(len(re.findall("(a+)+b", "aab")))  # type is float32[?]


class Sized:
    width = 1

    def __init_subclass__(cls, width):
        cls.width = width


class Three(Sized, width=3):
    pass


class Anything:
    def __getattribute__(self, name):
        return 3


def good_attributes_from_hooks():
    other = 3 if hasattr(Anything(), "width") else 2
    return torch.ones(2, Three.width) @ torch.ones(3, other) @ torch.ones(3)


def good_growing_queue():
    queue = [2]
    for width in queue:
        if width == 2:
            queue.append(3)
    return torch.ones(width) @ torch.ones(3)


def good_lists_as_long_as_an_axis(x: Float[Tensor, "batch n 8"]):
    ones = torch.tensor([1.0] * len(x))  # type is float32[batch]
    total = sum(x[:, t] for t in range(x.size(1)))  # type is float[batch, 8]
    later = torch.stack([x[:, t] for t in range(1, x.size(1))], 1)  # type is float[batch, n-1, 8]
    pairs = [a + b for a, b in zip(x, x, strict=True)]
    flat = torch.concat(list(map(torch.relu, pairs[::-1])))  # type is float[batch*n, 8]
    return ones, total, later, flat
