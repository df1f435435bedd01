"""A journal of writes, so that a branch can be run, undone, and merged with the other."""

from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

from shapesafe.static.objects.heap import MISSING, Mutable
from shapesafe.static.values import Value

Changes: TypeAlias = dict[tuple[Mutable, Hashable], Value]


class Savepoint(NamedTuple):
    position: int
    clock: int


class Store:
    """Journals writes, except to objects made since the last mark, which one path alone has."""

    def __init__(self, clock: int = 0) -> None:
        self.clock = clock
        self.journal: list[tuple[Mutable, Hashable, Value]] = []

    def write(self, target: Mutable, key: Hashable, value: Value) -> None:
        """Set a slot; MISSING deletes it."""
        if target.born < self.clock:
            self.journal.append((target, key, target.slots.get(key, MISSING)))
        if value is MISSING:
            target.slots.pop(key, None)
        else:
            target.slots[key] = value

    def mark(self) -> Savepoint:
        self.clock += 1
        return Savepoint(len(self.journal), self.clock)

    def undo(self, mark: Savepoint) -> Changes:
        """Put back the objects that are older than the mark; return what they had become."""
        entries = [entry for entry in self.journal[mark.position :] if entry[0].born < mark.clock]
        del self.journal[mark.position :]
        changes = {(target, key): target.slots.get(key, MISSING) for target, key, _ in entries}
        for target, key, old in reversed(entries):
            if old is MISSING:
                target.slots.pop(key, None)
            else:
                target.slots[key] = old
        return changes

    def apply(self, changes: Changes) -> None:
        for (target, key), value in changes.items():
            self.write(target, key, value)

    def overwritten(self, mark: Savepoint) -> list[tuple[Mutable, Hashable, Value]]:
        """Each value that an object older than the mark has lost since."""
        return [entry for entry in self.journal[mark.position :] if entry[0].born < mark.clock]
