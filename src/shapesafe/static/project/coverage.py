"""How much of the code the checker could follow, and where it lost track."""

import ast
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from shapesafe.static.project.sources import SourceFile


@dataclass(frozen=True)
class LostTrack:
    """A place after which a shape is unknown."""

    file: str
    cell: int | None
    line: int
    reason: str
    callee: str | None = None
    """The function that was given a tensor of known shape, if one is the cause."""
    expressions: Sequence[int] = ()
    """The `expression_id`s of those that it leaves unknown."""


@dataclass(frozen=True)
class Coverage:
    known: int = 0
    """The tensor expressions whose shape was known in some run."""
    total: int = 0
    losses: tuple[LostTrack, ...] = ()
    unknown: Sequence[int] = ()
    """The `expression_id`s of the others."""
    known_elsewhere: Sequence[int] = ()
    """Those that this check knew in other checked files, as a script does in its model's."""


def expression_id(source: SourceFile, node: ast.expr) -> int:
    """A number for an expression. Like a cached result, it outlasts edits to other definitions."""
    body = source.tree.body
    top = body[max(bisect_right(body, node.lineno, key=lambda one: one.lineno) - 1, 0)]
    lines = node.lineno - top.lineno, (node.end_lineno or 0) - top.lineno
    columns = node.col_offset, node.end_col_offset
    place = f"{source.path} {getattr(top, 'name', top.lineno)} {lines} {columns}"
    return zlib.crc32(place.encode(errors="replace"))


def combined(parts: Sequence[Coverage]) -> Coverage:
    """The coverage of several files, in which an expression is known if any check knew it."""
    known = {one for part in parts for one in part.known_elsewhere}
    losses = (loss for part in parts for loss in part.losses)
    return Coverage(
        sum(part.known + len(known.intersection(part.unknown)) for part in parts),
        sum(part.total for part in parts),
        tuple(loss for loss in losses if not known.issuperset(loss.expressions)),
    )
