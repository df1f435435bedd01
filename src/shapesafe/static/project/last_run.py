"""The types that the last `shapesafe run` saw in a file, as the cache keeps them."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, NamedTuple

from shapesafe.static.project.cache_folder import CACHE_FOLDER, write_entry

_FORMAT: Final = 1


class Sighting(NamedTuple):
    """What one target was given, or one `return` gave."""

    line: int
    offset: int
    """Where it starts, as `ast` counts."""
    first_line: int
    last_line: int
    """Of the code that computed it."""
    text: str


@dataclass(frozen=True)
class LastRun:
    checksums: list[int]
    """Of each line as it ran, to tell which have been edited since."""
    sightings: list[Sighting]


def checksums(lines: Iterable[str]) -> list[int]:
    return [zlib.crc32(line.rstrip().encode(errors="replace")) for line in lines]


def keep(runs: Mapping[str, Mapping[str, Any]], root: Path) -> None:
    """Store the fields of each file's `LastRun` in the cache of the project at `root`."""
    for file, fields in runs.items():
        with suppress(OSError):  # a read-only folder costs only the hints
            text = json.dumps({"format": _FORMAT, **fields})
            write_entry(_entry(root, Path(os.path.realpath(file))), text)


def entries_for(file: Path, roots: Iterable[Path] = ()) -> list[Path]:
    """Where a file's record may be: a run can start in any folder above it, or in `roots`."""
    return [_entry(root, file) for root in dict.fromkeys([*file.parents, *roots])]


def load(entries: Iterable[Path]) -> LastRun | None:
    """The newest of these records, unless it is damaged."""
    try:
        newest = max(filter(os.path.isfile, entries), key=os.path.getmtime)
        fields = json.loads(newest.read_bytes())
        if fields["format"] != _FORMAT:
            return None
        rows = [Sighting._make([*map(int, row[:-1]), str(row[-1])]) for row in fields["sightings"]]
        return LastRun([*map(int, fields["checksums"])], rows)
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _entry(root: Path, file: Path) -> Path:
    return root / CACHE_FOLDER / f"run-{hashlib.sha256(os.fsencode(file)).hexdigest()[:32]}"
