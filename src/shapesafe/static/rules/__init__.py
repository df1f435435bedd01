"""Operators that need more than a signature, as Python functions in files by family."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Final

from shapesafe.static.rules.call import RULES, Rule

# `derived` wraps rules of the families before it.
_FAMILIES: Final = """
    conversions einops einsum factories fft gathering in_place indexing joining linalg masked norms
    pointwise products reductions reshaping searching series views derived nn
"""


def find_rule(name: str) -> Rule | None:
    """The rule for a dotted name such as "torch.cat" or "torch.Tensor.view"."""
    return all_rules().get(name)


@cache
def all_rules() -> Mapping[str, Rule]:
    for family in _FAMILIES.split():
        import_module(f"{__name__}.{family}")
    return RULES
