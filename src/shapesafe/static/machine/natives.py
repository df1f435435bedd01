"""The registry of functions from outside the analysed source that the checker acts out itself.

A native takes the machine and then the function's own parameters. If the arguments do not fit
those, the result is unknown.
"""

from collections.abc import Callable
from typing import Final, TypeAlias, TypeVar

from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import ClassValue, Instance
from shapesafe.static.values import Value

Native: TypeAlias = Callable[..., Value]
N = TypeVar("N", bound=Native)

NATIVES: Final[dict[str, Native]] = {}
PROPERTIES: Final[dict[str, Native]] = {}
"""Attributes that are computed when read, such as "torch.Tensor.shape"."""
TAKES_SPREAD: Final[set[Native]] = set()
"""The natives that can be given `*items` and `**options` of unknown size."""


def _dotted(prefixes: str | tuple[str, ...], names: str) -> list[str]:
    owners = (prefixes,) if isinstance(prefixes, str) else prefixes
    return [f"{owner}.{name}" for owner in owners for name in names.split()]


def native(prefix: str | tuple[str, ...], names: str, *, spread: bool = False) -> Callable[[N], N]:
    """Register a function as `prefix.name` for each of these names, separated by spaces."""

    def register(function: N) -> N:
        NATIVES.update(dict.fromkeys(_dotted(prefix, names), function))
        if spread:
            TAKES_SPREAD.add(function)
        return function

    return register


def native_property(prefix: str | tuple[str, ...], names: str) -> Callable[[N], N]:
    def register(function: N) -> N:
        PROPERTIES.update(dict.fromkeys(_dotted(prefix, names), function))
        return function

    return register


def new_instance(m: AbstractMachine, dotted: str, **attributes: Value) -> Instance:
    """Make an object whose methods are the natives under this name. It may have others too."""
    cls = m.resolve(dotted)
    assert isinstance(cls, ClassValue)
    cls.is_open = True
    instance = Instance(m.store.clock, cls)
    instance.slots.update(attributes.items())
    return instance
