"""A function of a stub whose body is `...`, and how a call's arguments meet its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Final

from shapesafe.static.hints.types import Hint
from shapesafe.static.values import Value

REQUIRED: Final = object()
"""The default of a parameter that has none."""


class ParameterKind(Enum):
    POSITIONAL_ONLY = auto()
    ORDINARY = auto()
    VAR_POSITIONAL = auto()
    KEYWORD_ONLY = auto()
    VAR_KEYWORD = auto()


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: ParameterKind
    hint: Hint
    """For `*args` and `**kwargs`, that of each item."""
    default: Value = REQUIRED


@dataclass(frozen=True)
class StubSignature:
    parameters: tuple[Parameter, ...]
    result: Hint

    def bind(self, args: Sequence[Value], kwargs: Mapping[str, Value]) -> dict[str, Value] | None:
        """The arguments by name, without defaults; None if Python would refuse the call."""
        positional, named = list(args), dict(kwargs)
        bound: dict[str, Value] = {}
        for parameter in self.parameters:
            name, kind = parameter.name, parameter.kind
            if kind is ParameterKind.VAR_POSITIONAL:
                bound[name], positional = tuple(positional), []
            elif kind is ParameterKind.VAR_KEYWORD:
                bound[name], named = named, {}
            elif positional and kind is not ParameterKind.KEYWORD_ONLY:
                if name in named and kind is ParameterKind.ORDINARY:
                    return None
                bound[name] = positional.pop(0)
            elif name in named and kind is not ParameterKind.POSITIONAL_ONLY:
                bound[name] = named.pop(name)
            elif parameter.default is REQUIRED:
                return None
        return None if positional or named else bound
