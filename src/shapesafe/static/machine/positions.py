"""Follows `torch.arange(n)` into a table of positions, which must have `n` rows."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from shapesafe.spec.conditions import greater
from shapesafe.spec.sizes import Size
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.rules.call import Failed
from shapesafe.static.values import TensorValue, Value

_KEEPS_VALUES: Final = frozenset(
    {"unsqueeze", "view", "reshape", "expand", "expand_as", "repeat", "to", "long", "cuda"}
)


def follow_positions(
    m: AbstractMachine, name: str, args: Sequence[Value], result: TensorValue
) -> None:
    short, first = name.rpartition(".")[2], args[0] if args else None
    if short == "arange":
        if list(args) in ([result.size(0)], [0, result.size(0)]):
            result.counts_to = result.size(0)
    elif isinstance(first, TensorValue) and first.counts_to is not None:
        if short in _KEEPS_VALUES or (short == "__getitem__" and _only_adds_axes(args[1])):
            result.counts_to = first.counts_to
        elif short == "embedding" and isinstance(table := args[1], TensorValue):
            _check_rows(CallSite(m, name), first.counts_to, table.size(0))


def _only_adds_axes(key: Value) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(part in (None, ..., slice(None)) for part in parts)


def _check_rows(site: CallSite, count: Size, rows: Size | None) -> None:
    """A length that only may be too great is a limit on the axis, and no finding."""
    if rows is not None and site.decide(greater(count, rows)):
        count, rows = site.facts.simplify(count), site.facts.simplify(rows)
        with suppress(Failed):
            site.fail("shape", f"{site.subject} has {rows} rows, too few for {count} positions")
