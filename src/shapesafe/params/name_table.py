"""The names in a parameter list."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from shapesafe.params.naming import Held


@dataclass(unsafe_hash=True)  # If frozen, torch 2.10 could not trace its cached properties.
class NameTable:
    """What the tuples made from one parameter list share, whatever values they hold."""

    aliases: tuple[tuple[str, ...], ...]
    """Every name of each parameter, the usual one first."""
    trainable: tuple[bool, ...]

    @classmethod
    def of(cls, parameters: Sequence[Held]) -> Self:
        return cls(
            tuple(tuple(held.names) for held in parameters),
            tuple(held.tensor.requires_grad for held in parameters),
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(names[0] for names in self.aliases)

    @cached_property
    def positions(self) -> Mapping[str, int]:
        return {name: position for position, names in enumerate(self.aliases) for name in names}

    def position(self, name: str) -> int:
        if name not in self.positions:
            close = difflib.get_close_matches(name, self.positions, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise KeyError(f"there is no parameter named {name!r}{hint}")
        return self.positions[name]
