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
