"""Annotations that a star import brings count; those under `no_type_check` do not."""

from typing import no_type_check

import torch
from jaxtyping import *  # noqa: F403
from torch import Tensor

# ruff: noqa: F405


def checked(x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 4"]:
    return x  # error: shape


@no_type_check
@torch.no_grad()
def function(x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 4"]:
    return x


@no_type_check
class Whole:
    def method(self, x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 4"]:
        return x


class Part:
    @no_type_check
    @staticmethod
    def method(x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 4"]:
        return x


def good_call():
    return Whole().method(function(torch.ones(2)))  # type is float32[2]
