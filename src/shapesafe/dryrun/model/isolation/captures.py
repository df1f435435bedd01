"""What a loss, a hook or a factory can reach without its arguments."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Final

from torch import Tensor, nn

from shapesafe.dryrun.model.isolation.closures import defaults_of, is_filled, named_globals
from shapesafe.dryrun.objects import attributes_of, is_users
from shapesafe.dryrun.sites import Owner, owner_of

_ATOMS: Final = frozenset({bool, int, float, str, bytes, type(None), type})
_MOST_VALUES: Final = 10_000
"""More than this is data, such as the samples that a trainer holds."""


def captured(function: object) -> Iterator[object]:
    """Its closure, defaults and the globals that it names, and so on for the user's code."""
    seen: dict[int, object] = {}
    pending = deque([function])
    while pending and len(seen) < _MOST_VALUES:
        value = pending.popleft()
        if type(value) not in _ATOMS and id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending.extend(_parts(value))


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__, *attributes_of(value.__self__).values()]
    if isinstance(value, FunctionType):
        return _parts_of_function(value)
    if isinstance(value, CellType):
        return [value.cell_contents]
    if isinstance(value, list | tuple | dict) and len(value) <= _MOST_VALUES // 10:
        return dict.values(value) if isinstance(value, dict) else value
    if is_users(type(value)) and not isinstance(value, nn.Module | Tensor):
        call = getattr(type(value), "__call__", None)  # noqa: B004
        return [call, *attributes_of(value).values()]
    return ()


def _parts_of_function(function: FunctionType) -> Iterator[object]:
    owner = owner_of(function.__code__.co_filename)
    yield getattr(function, "__wrapped__", None)
    yield from defaults_of(function).values()
    if owner is not Owner.LIBRARY:
        yield from filter(is_filled, function.__closure__ or ())
    if owner is Owner.USER:
        yield from vars(function).values()
        yield from named_globals(function).values()
