"""Operators that need more than a signature, as Python functions in files by family."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Final

from shapesafe.static.rules.call import RULES, Rule

_FAMILIES: Final = (
    "conversions",
    "einsum",
    "factories",
    "indexing",
    "joining",
    "pointwise",
    "products",
    "reductions",
    "reshaping",
    "views",
    "derived",
    "nn",
)


def find_rule(name: str) -> Rule | None:
    """The rule for a dotted name such as "torch.cat" or "torch.Tensor.view"."""
    return all_rules().get(name)


@cache
def all_rules() -> Mapping[str, Rule]:
    for family in _FAMILIES:
        import_module(f"{__name__}.{family}")
    return RULES
