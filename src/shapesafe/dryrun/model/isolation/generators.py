"""The state of a random generator of torch's, NumPy's or Python's."""

import random
from typing import Any, TypeAlias

import numpy as np
import torch

Generator: TypeAlias = torch.Generator | random.Random | np.random.Generator | np.random.RandomState

# A dry run puts another class in the place of `torch.Generator`.
_CLASSES = (
    type(torch.default_generator),
    random.Random,
    np.random.Generator,
    np.random.RandomState,
)


def has_generator_state(value: object) -> bool:
    return issubclass(type(value), _CLASSES) and not isinstance(value, random.SystemRandom)


def generator_state(generator: Generator) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state()


def set_generator_state(generator: Generator, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)
