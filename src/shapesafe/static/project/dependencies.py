"""The files that one file's result depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shapesafe.static.project.index import Index


@dataclass(frozen=True)
class Dependencies:
    """What a result rests on, apart from the stubs, the settings and shapesafe itself."""

    sought: frozenset[Path]
    """Of these it matters only whether they are there."""
    whole: frozenset[Path]
    parts: Mapping[Path, tuple[Index, Sequence[str]]]
    """Modules, each with the globals that were asked for."""
    room: int
    """By how many characters those may grow before the limit on imported source is reached."""


def merged(several: Sequence[Dependencies]) -> Dependencies:
    """What a result rests on that was drawn from several checks of one file."""
    first, *others = several
    for other in others:
        parts = dict(first.parts)
        for path, (index, names) in other.parts.items():
            parts[path] = index, sorted({*names, *parts.get(path, (index, ()))[1]})
        sought, whole = first.sought | other.sought, first.whole | other.whole
        first = Dependencies(sought, whole, parts, min(first.room, other.room))
    return first
