"""What the last run saw on the lines that have not been edited since."""

from collections.abc import Iterable
from pathlib import Path

from shapesafe.editor.lines import unedited
from shapesafe.static.project import last_run
from shapesafe.static.project.sources import SourceFile

MARK = "(last run)"


def seen_in(source: SourceFile, entries: Iterable[Path]) -> dict[tuple[int, int], str]:
    """The types, by the line and the `ast` offset at which a target or a `return` starts."""
    if (record := last_run.load(entries)) is None:
        return {}
    rows = unedited(record.checksums, last_run.checksums(source.text.split("\n")))
    seen = {}
    for line, offset, first, last, text in record.sightings:
        shifts = {rows[row] - row if row in rows else None for row in range(first - 1, last)}
        if len(shifts) == 1 and (shift := shifts.pop()) is not None:
            seen[line + shift, offset] = text
    return seen
