"""The rows of the table of patches, and how a table is entered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from shapesafe.dryrun.fake.machine import Machine

Row: TypeAlias = Callable[[Machine], AbstractContextManager[object]]
"""One change to the process, which lasts for as long as its context: usually a `Patch`."""
Table: TypeAlias = Mapping[str, Sequence[Row]]
"""Rows in named groups. `table | {"cuda": rows}` adds a group or swaps one."""


@dataclass(frozen=True)
class Patch:
    """A row that replaces an attribute with `make(machine, original)`."""

    owner: object
    name: str
    make: Callable[[Machine, Any], object]

    @staticmethod
    def to(owner: object, name: str, value: object) -> "Patch":
        return Patch(owner, name, lambda machine, original: value)

    def __call__(self, machine: Machine) -> AbstractContextManager[None]:
        return replaced(self.owner, self.name, self.make(machine, getattr(self.owner, self.name)))


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    try:
        setattr(owner, name, value)
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def entered(table: Table, machine: Machine) -> Iterator[None]:
    """Apply every row in order. Afterwards, or if one fails, undo them in reverse."""
    with ExitStack() as stack:
        for rows in table.values():
            for row in rows:
                stack.enter_context(row(machine))
        yield
