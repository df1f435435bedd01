"""How all three checks say that a tensor does not fit its annotation. Each follows its name."""

from typing import Final

RANK: Final = "has {} {}, expected {}"
SIZE: Final = "has size {} on axis {}, expected {}{}"
OR_ONE: Final = " or 1"
"""Follows SIZE, on an axis that may broadcast."""
VARIADIC: Final = "has sizes {} for {}, which do not {} {}"
DTYPE: Final = "has dtype {}, expected {}"
DEVICE: Final = "is on {}, expected {}"
LAYOUT: Final = "has layout {}, expected {}"
LIKE: Final = " like {}"
"""Follows DTYPE or DEVICE, where a variable ties two tensors together."""
NEEDS_GRAD: Final = "does not require grad, expected Grad"
HAS_GRAD: Final = "requires grad, expected NoGrad"
