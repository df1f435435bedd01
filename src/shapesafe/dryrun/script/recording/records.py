"""What the script's process tells the one that started it. Reading it needs no torch."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

from shapesafe.static.project import last_run
from shapesafe.static.project.settings import UsageError, load_settings

LINES, CALLS = "lines.json", "calls.json"
RESULT: Final = "return"
"""The name of a call's result, beside those of its arguments."""


class Seen(NamedTuple):
    """The type of one value."""

    kind: Literal["tensor", "tuple", "list", "dict", "none", "plain", "settings", "other"]
    name: str = ""
    """A tensor's dtype, the name of a `plain` builtin type, or that of a class of `settings`."""
    shape: tuple[int | None, ...] = ()
    """None is a size that depends on a made-up value."""
    items: tuple["Seen", ...] = ()

    def tensors(self) -> Iterator["Seen"]:
        if self.kind == "tensor":
            yield self
        for item in self.items:
            yield from item.tensors()


class RecordedCall(NamedTuple):
    values: dict[str, Seen]
    settings: dict[str, int]
    """The whole numbers among its arguments, its module's, and the globals that they read."""
    is_probe: bool
    """Whether it was made with other sizes after the script's end, and not by the script."""


@dataclass
class FunctionCalls:
    file: str
    line: int
    """That of the `def`."""
    is_of_module: bool
    calls: list[RecordedCall]
    fixed: list[int] = field(default_factory=list)
    """The sizes that probes showed the code itself to fix."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The variables of its callers that look like sizes."""


@dataclass
class RecordedCalls:
    functions: list[FunctionCalls]
    checksums: dict[str, list[int]]
    """Of the lines of each of the user's files, as they ran."""

    @classmethod
    def read(cls, folder: Path) -> "RecordedCalls | None":
        """None if the process ended before its probes did."""
        if not (folder / CALLS).exists():
            return None
        fields = json.loads((folder / CALLS).read_bytes())
        rows = (row | {"calls": [*map(_call, row["calls"])]} for row in fields["functions"])
        return cls([FunctionCalls(**row) for row in rows], fields["checksums"])


def keep_lines(folder: Path) -> None:
    """Move what a run saw on each line from its own folder to the project's cache."""
    with suppress(OSError, UsageError):  # The run's verdict does not depend on it.
        last_run.keep(json.loads((folder / LINES).read_bytes()), load_settings(Path.cwd()).root)


def _call(row: list[Any]) -> RecordedCall:
    return RecordedCall({name: _seen(value) for name, value in row[0].items()}, *row[1:])


def _seen(row: list[Any]) -> Seen:
    return Seen(row[0], row[1], tuple(row[2]), tuple(map(_seen, row[3])))
