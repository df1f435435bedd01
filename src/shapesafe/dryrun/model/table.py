"""The table of layers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

HEADINGS: Final = ("Layer", "Type", "Output", "Parameters")
_MOST_ROWS: Final = 60
_MOST_OUTPUTS: Final = 2

Row = tuple[str, str, str, str]


@dataclass(frozen=True)
class Layer:
    name: str
    """The module's path, which is empty for the model itself."""
    kind: str
    outputs: tuple[str, ...]
    """The types of the tensors that its first call returned."""
    parameters: int
    """With those of its submodules."""


def rows_of(layers: Sequence[Layer]) -> list[Row]:
    """A row for each layer. A long table shows repeated blocks once, and then loses depth."""
    rows = [(layer.name, _row(layer)) for layer in layers]
    if len(rows) > _MOST_ROWS:
        rows = _without_repeats(layers)
    depth = max((name.count(".") for name, _ in rows), default=0)
    while len(rows) > _MOST_ROWS and depth > 1:
        depth -= 1
        rows = [(name, row) for name, row in rows if name.count(".") <= depth]
    return [row for _, row in rows]


def _row(layer: Layer, name: str | None = None) -> Row:
    more = len(layer.outputs) - _MOST_OUTPUTS
    outputs = ", ".join(layer.outputs[:_MOST_OUTPUTS]) + (f" and {more} more" if more > 0 else "")
    count = f"{layer.parameters:,}" if layer.parameters else ""
    return name or layer.name or "(model)", layer.kind, outputs, count


def _without_repeats(layers: Sequence[Layer]) -> list[tuple[str, Row]]:
    rows: list[tuple[str, Row]] = []
    latest: dict[str, tuple[Layer, int | None]] = {}
    hidden: tuple[str, ...] = ()
    for layer in layers:
        if layer.name.startswith(hidden):
            continue
        numbered = re.fullmatch(r"(.*\.|)(\d+)", layer.name)
        first, index = latest.get(numbered[1], (None, None)) if numbered else (None, None)
        if numbered and first and _row(first)[1:] == _row(layer)[1:]:
            hidden += (f"{layer.name}.",)
            start = rows[index][1][0].partition("..")[0] if index is not None else layer.name
            row = (layer.name, _row(layer, f"{start}..{numbered[2]}" if index else start))
            if index is None:
                latest[numbered[1]] = first, len(rows)
                rows.append(row)
            else:
                rows[index] = row
            continue
        if numbered:
            latest[numbered[1]] = layer, None
        rows.append((layer.name, _row(layer)))
    return rows


def as_text(rows: Sequence[Row]) -> str:
    widths = [max(map(len, column)) for column in zip(HEADINGS, *rows, strict=True)]
    rule = tuple("-" * width for width in widths)
    return "\n".join(
        f"{a:{widths[0]}}  {b:{widths[1]}}  {c:{widths[2]}}  {d:>{widths[3]}}".rstrip()
        for a, b, c, d in (HEADINGS, rule, *rows)
    )
