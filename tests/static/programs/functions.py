"""Helpers, closures, decorators, containers and the standard library."""

import copy
import functools
import itertools
import operator
from collections import OrderedDict, namedtuple
from enum import Enum

import torch
from jaxtyping import Float
from torch import Tensor, nn

WIDTHS = {"small": 4}
WIDTHS["large"] = 16
Pair = namedtuple("Pair", "left right")


def widen(x, times=2, *, dim=-1):
    return torch.cat([x] * times, dim)


def project(x, width):
    return x @ x.new_ones(width, 2)  # error: shape


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@logged
def halve(x):
    return x[:, : x.shape[1] // 2]


def good_helpers(x: Float[Tensor, "batch 8"]):
    options = {"times": 3}
    return halve(widen(x, **options))  # type is float[batch, 12]


def bad_in_a_helper(x: Float[Tensor, "batch 8"]):
    return project(widen(x), 8)


def good_closures(x: Float[Tensor, "batch 8"]):
    width = 1

    def grow():
        nonlocal width
        width *= WIDTHS["small"]

    grow()
    cuts = [lambda t, n=n: t[:, :n] for n in (2, width)]
    return torch.cat([cut(x) for cut in cuts], 1)  # type is float[batch, 6]


def good_functional_tools(x: Float[Tensor, "batch 2 3 4"]):
    count = functools.reduce(operator.mul, x.shape[1:], 1)
    sizes = list(itertools.accumulate([count, 2, 3]))
    make = functools.partial(nn.Linear, bias=False)
    layers = itertools.starmap(make, itertools.pairwise(sizes))
    return nn.Sequential(*layers)(x.flatten(1))  # type is float32[batch, 29]


def rows(x):
    yield x[:, :1]
    yield from x.chunk(2, 1)


def good_generator(x: Float[Tensor, "batch 8"]):
    return torch.cat(list(rows(x)), 1)  # type is float[batch, 9]


def doubled(x, depth):
    return x if depth == 0 else doubled(widen(x), depth - 1)


def good_recursion(x: Float[Tensor, "batch 1"], depth: int):
    known = doubled(x, 3)  # type is float[batch, 8]
    return known, doubled(x, depth)


class Pooling(str, Enum):  # noqa: UP042
    MEAN = "mean"
    NONE = "none"


def good_enum(x: Float[Tensor, "batch n 8"]):
    if Pooling("mean") is Pooling.MEAN and Pooling.NONE == "none":
        x = x.mean(1)
    return x  # type is float[batch, 8]


def good_containers(x: Float[Tensor, "batch 8"]):
    skips = [x]
    alias = skips
    alias.append(widen(x))
    pair = Pair(skips.pop(), right=x)
    net = nn.Sequential(OrderedDict(first=nn.Linear(16, 3), second=nn.ReLU()))
    return copy.deepcopy(net).first(pair.left)  # type is float32[batch, 3]


def good_unknown_call_forgets(x: Float[Tensor, "batch 8"]):
    sizes = [4]
    eval("list.__setitem__")(sizes, 0, 8)
    return x @ x.new_ones(sizes[0], 2)  # type is float[batch, 2]


def good_callback_forgets(x: Float[Tensor, "batch 8"]):
    layer, captured = nn.Linear(8, 2), []
    layer.register_forward_hook(lambda module, inputs, output: captured.append(output))
    layer(x)
    return torch.cat([x, *captured], 1) @ x.new_ones(10, 1)
