"""`checked` keeps signatures, and annotations are plain tensors to a type checker."""

from dataclasses import dataclass
from typing import TypeVar, assert_type

import jaxtyping
from networks import MLP
from torch import Tensor

import shapesafe as ss
from shapesafe import CUDA, Dim, Float, Grad

T = TypeVar("T")


@ss.checked
def repeat(
    x: Float[Tensor, "d", CUDA, Grad], n: Dim, *, scale: float = 1.0
) -> Float[Tensor, "n d"]:
    assert_type(x, Tensor)
    assert_type(n, int)
    return scale * x.expand(n, -1)


@ss.checked
def tagged(x: jaxtyping.Float[Tensor, "d"], tag: T) -> tuple[Tensor, T]:
    return x, tag


@ss.checked
@dataclass
class Batch:
    x: Float[Tensor, "batch 64"]

    @ss.checked
    def first(self, n: Dim) -> Float[Tensor, "n 64"]:
        return self.x[:n]


def use(x: Tensor) -> None:
    assert_type(repeat(x, 2, scale=0.5), Tensor)
    assert_type(tagged(x, "a"), tuple[Tensor, str])
    assert_type(Batch(x).first(n=1), Tensor)
    assert_type(MLP(64, 10), MLP)
    assert_type(ss.check(x, Float[Tensor, "d"]), Tensor)
    repeat(x)  # error: call-arg
    repeat(x, "2")  # error: arg-type
    repeat(x, 2, sclae=0.5)  # error: call-arg
    Batch([1.0])  # error: arg-type
    Batch(x).first(1.5)  # error: arg-type
    MLP(64)  # error: call-arg
    MLP(64, 10).forward("x")  # error: arg-type
