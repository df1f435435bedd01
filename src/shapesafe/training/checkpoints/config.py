"""The settings that a checkpoint holds for the script, to read before there is a model."""

import argparse
import dataclasses
import enum
import typing
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from types import SimpleNamespace, UnionType
from typing import Any

import numpy as np
import torch

from shapesafe.params.naming import describe
from shapesafe.training.checkpoints.errors import CheckpointMismatchError

_SCALARS = (bool, int, float, str, bytes, type(None), torch.dtype, torch.device)


def plain_config(config: object) -> dict[Any, Any] | None:
    """A copy as a dict of plain values. Raises `TypeError` for one that cannot be saved."""
    plain = _plain(config, "config")
    if plain is not None and not isinstance(plain, dict):
        raise TypeError(f"config must be a dict or a dataclass, got {describe(config)}.")
    return plain


def as_dataclass(cls: type, values: Mapping[str, Any]) -> Any:
    fields = {field.name: field for field in dataclasses.fields(cls)}
    problems = [f"{name} was saved, but is no field" for name in values if name not in fields]
    problems += [
        f"{name} has no default, and was not saved"
        for name, field in fields.items()
        if field.init
        and name not in values
        and field.default is field.default_factory is dataclasses.MISSING
    ]
    if problems:
        raise CheckpointMismatchError(
            f"the saved config does not fit {cls.__name__}: {'; '.join(problems)}. Leave the "
            "class out to get a dict."
        )
    hints = {name: field.type for name, field in fields.items()}
    with suppress(NameError):  # a name that only a type checker sees
        hints = typing.get_type_hints(cls)
    given = {name: _typed(hints[name], value) for name, value in values.items()}
    return cls(**{name: value for name, value in given.items() if fields[name].init})


def _plain(value: Any, place: str) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value, place)
    if isinstance(value, np.generic):
        return _plain(value.item(), place)
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, argparse.Namespace | SimpleNamespace):
        value = vars(value)
    if isinstance(value, Mapping):
        return {_plain(key, place): _plain(item, f"{place}.{key}") for key, item in value.items()}
    for kind in list, tuple, set, frozenset:
        if isinstance(value, kind):
            return kind(_plain(item, f"{place}[{at}]") for at, item in enumerate(value))
    raise TypeError(
        f"{place} is {describe(value)}, which a checkpoint cannot hold. A config is made of "
        "numbers, strings, None, paths, enums, dtypes, lists, tuples, dicts and dataclasses."
    )


def _typed(hint: Any, value: Any) -> Any:
    """Undoes `_plain` where the field's annotation says what the value was."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        others = [each for each in arguments if each is not type(None)]
        return _typed(others[0], value) if len(others) == 1 and value is not None else value
    if arguments and isinstance(value, list | tuple | set | frozenset):
        is_fixed = origin is tuple and ... not in arguments and len(arguments) == len(value)
        hints = arguments if is_fixed else arguments[:1] * len(value)
        return type(value)(map(_typed, hints, value))
    if len(arguments) == 2 and isinstance(value, dict):
        return {_typed(arguments[0], k): _typed(arguments[1], v) for k, v in value.items()}
    if not isinstance(hint, type) or value is None:
        return value
    if dataclasses.is_dataclass(hint) and isinstance(value, dict):
        return as_dataclass(hint, value)
    return hint(value) if issubclass(hint, enum.Enum | PurePath) else value
