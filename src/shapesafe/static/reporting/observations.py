"""What was inferred for the file being checked: for `reveal_type`, `shapes` and `--stats`."""

import ast
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from shapesafe.spec.conditions import Condition, all_of
from shapesafe.spec.facts import Facts
from shapesafe.spec.findings import Finding, Revealed
from shapesafe.spec.sizes import is_opaque
from shapesafe.static.objects.heap import ListValue
from shapesafe.static.project.sources import Source
from shapesafe.static.reporting.wording import revealed, value_text
from shapesafe.static.values import OpenShape, TensorValue, Value


class Priority(IntEnum):
    """How well a run speaks for a function. Of equally complete types, the highest is shown."""

    UNINFORMED = 0
    """Checked on its own, with no annotation to go by."""
    CALLED = 1
    ANY_INSTANCE = 2
    OWN = 3


@dataclass(frozen=True)
class _Type:
    text: str
    revealed: Revealed | None

    @property
    def is_complete(self) -> bool:
        return not any(sign in self.text for sign in ("?", "...", "unknown", " | "))


@dataclass(frozen=True)
class Statistics:
    known: int = 0
    """Tensor expressions whose shape was known in some run."""
    total: int = 0
    lost_in: Counter[str] = field(default_factory=Counter)
    """The calls that took a tensor of known shape and gave nothing known."""


class Observations:
    def __init__(self, source: Source, with_lines: bool) -> None:
        self.source = source
        self.with_lines = with_lines
        self._reveals: dict[ast.expr, dict[Priority, dict[_Type, None]]] = {}
        self._lines: dict[int, dict[Priority, dict[_Type, None]]] = {}
        self._assumed: dict[ast.expr, Condition] = {}
        self._known: dict[ast.AST, bool] = {}
        self._lost_in: dict[ast.AST, str] = {}

    def count(self, node: ast.AST, result: Value, facts: Facts) -> None:
        if not self._known.get(node):
            self._known[node] = isinstance(result, TensorValue) and has_known_shape(result, facts)

    def lose_track(self, node: ast.AST, callee: str) -> None:
        self._lost_in[node] = callee

    def reveal(self, node: ast.expr, value: Value, facts: Facts, priority: Priority) -> None:
        self._reveals.setdefault(node, {}).setdefault(priority, {})[_type(value, facts)] = None

    def assume(self, node: ast.expr, conditions: Iterable[Condition]) -> None:
        self._assumed[node] = all_of(self._assumed.get(node, True), *conditions)

    def assume_throughout(self, loop: ast.stmt, conditions: Sequence[Condition]) -> None:
        """What the end of one turn supposed holds up the types at the start of the next."""
        for node in self._assumed:
            if loop.lineno <= node.lineno <= (loop.end_lineno or loop.lineno):
                self.assume(node, conditions)

    def line(self, line: int, value: Value, facts: Facts, priority: Priority) -> None:
        if _holds_tensor(value):
            self._lines.setdefault(line, {}).setdefault(priority, {})[_type(value, facts)] = None

    @property
    def notes(self) -> list[Finding]:
        return [self._note(node, _best(seen)) for node, seen in self._reveals.items()]

    def _note(self, node: ast.expr, best: _Type) -> Finding:
        assumed = self._assumed.get(node, True)
        details = () if assumed is True else (f"assuming {assumed}",)
        tensor = best.revealed or Revealed(None, None, None)
        return self.source.finding(node, "note", "shape", f"type is {best.text}", details, tensor)

    @property
    def types(self) -> dict[int, str]:
        return {line: _best(seen).text for line, seen in sorted(self._lines.items())}

    @property
    def statistics(self) -> Statistics:
        lost = Counter(name for node, name in self._lost_in.items() if not self._known.get(node))
        return Statistics(sum(self._known.values()), len(self._known), lost)


def has_known_shape(tensor: TensorValue, facts: Facts) -> bool:
    sizes = tensor.shape
    if isinstance(sizes, OpenShape):
        if sizes.axes.name is None:
            return False
        sizes = sizes.before + sizes.after
    return not any(is_opaque(size) and is_opaque(facts.simplify(size)) for size in sizes)


def _holds_tensor(value: Value) -> bool:
    items = value.items if isinstance(value, ListValue) else value
    return any(isinstance(v, TensorValue) for v in (items if isinstance(items, tuple) else [items]))


def _type(value: Value, facts: Facts) -> _Type:
    tensor = revealed(facts, value) if isinstance(value, TensorValue) else None
    return _Type(value_text(facts, value), tensor)


def _best(seen: dict[Priority, dict[_Type, None]]) -> _Type:
    merged = {priority: _merge(list(types)) for priority, types in seen.items()}
    if max(merged) >= Priority.ANY_INSTANCE:  # one call says nothing about the next
        merged.pop(Priority.CALLED, None)
    return merged[max(merged, key=lambda priority: (merged[priority].is_complete, priority))]


def _merge(types: list[_Type]) -> _Type:
    """What is true of them all."""
    texts = list(dict.fromkeys(one.text for one in types))
    text = " | ".join(texts if len(texts) <= 3 else [*texts[:2], "..."])
    tensors = [one.revealed for one in types if one.revealed]
    if len(tensors) < len(types):
        return _Type(text, None)
    first, shapes = tensors[0], [tensor.shape for tensor in tensors if tensor.shape is not None]
    shape = None
    if len(shapes) == len(tensors) and len(set(map(len, shapes))) == 1:
        shape = tuple(
            axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True)
        )
    dtype = first.dtype if all(tensor.dtype == first.dtype for tensor in tensors) else None
    device = first.device if all(tensor.device == first.device for tensor in tensors) else None
    return _Type(text, Revealed(shape, dtype, device))
