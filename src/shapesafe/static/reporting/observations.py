"""What was inferred for the file being checked: for `reveal_type`, `shapes` and `--stats`."""

import ast
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from operator import attrgetter, itemgetter

from shapesafe.spec.conditions import Condition, all_of
from shapesafe.spec.facts import Facts
from shapesafe.spec.findings import Finding, Revealed
from shapesafe.spec.sizes import is_opaque
from shapesafe.static.objects.definitions import FunctionNode
from shapesafe.static.objects.heap import ListValue
from shapesafe.static.project.coverage import Coverage, LostTrack, expression_id
from shapesafe.static.project.sources import SourceFile
from shapesafe.static.reporting.types import InferredType, Role, SourceSpan
from shapesafe.static.reporting.wording import revealed, value_text
from shapesafe.static.values import UNKNOWN, OpenShape, TensorValue, Value


class Priority(IntEnum):
    """Which run's type is shown for a line: of equally complete ones, the highest."""

    UNINFORMED = 0
    """Checked on its own, with no annotation to go by."""
    CALLED = 1
    ANY_INSTANCE = 2
    OWN = 3


class Observations:
    def __init__(self, source: SourceFile, with_types: bool) -> None:
        self.source = source
        self.with_types = with_types
        self._reveals: dict[ast.expr, dict[Priority, dict[InferredType, None]]] = {}
        self._types: dict[
            tuple[ast.expr | ast.stmt, Role], dict[Priority, dict[InferredType, None]]
        ] = {}
        self._described: dict[Hashable, InferredType] = {}
        self._assumed: dict[ast.expr, Condition] = {}
        self._known: dict[ast.expr, bool] = {}
        self._losses: dict[ast.expr, tuple[str, str | None]] = {}
        self._unannotated: dict[FunctionNode, None] = {}
        self.known_elsewhere: dict[ast.expr, SourceFile] = {}
        """The expressions of other checked files whose shape was known."""
        self.loss_count = 0
        """Counts the times that track was lost, so that a caller is not blamed as well."""

    def count(self, node: ast.expr, is_known: bool) -> None:
        self._known[node] = is_known or self._known.get(node, False)

    def needs_no_more(self, node: ast.expr) -> bool:
        return not self.with_types and self._known.get(node, False)

    def lose_track(self, node: ast.expr, reason: str, callee: str | None) -> None:
        self.loss_count += 1
        self._losses.setdefault(node, (reason, callee))

    def note_unannotated(self, function: FunctionNode) -> None:
        self._unannotated[function] = None

    def reveal(self, node: ast.expr, value: Value, facts: Facts, priority: Priority) -> None:
        self._reveals.setdefault(node, {}).setdefault(priority, {})[_type(value, facts)] = None

    def assume(self, node: ast.expr, conditions: Iterable[Condition]) -> None:
        self._assumed[node] = all_of(self._assumed.get(node, True), *conditions)

    def assume_throughout(self, loop: ast.stmt, conditions: Sequence[Condition]) -> None:
        """Attach what one turn of a loop assumed to every type revealed within the loop."""
        for node in self._assumed:
            if loop.lineno <= node.lineno <= (loop.end_lineno or loop.lineno):
                self.assume(node, conditions)

    def record(
        self, node: ast.expr | ast.stmt, role: Role, value: Value, facts: Facts, priority: Priority
    ) -> None:
        if value is UNKNOWN or _holds_tensor(value):  # or one turn of a loop would speak for all
            seen = self._types.setdefault((node, role), {})
            seen.setdefault(priority, {})[self._describe(value, facts)] = None

    def _describe(self, value: Value, facts: Facts) -> InferredType:
        """Most tensors have a type that has been put into words before."""
        if type(value) is not TensorValue:
            return _type(value, facts)
        key = value.shape, value.dtype, value.device, facts
        if (known := self._described.get(key)) is None:
            known = self._described[key] = _type(value, facts)
        return known

    @property
    def notes(self) -> list[Finding]:
        return [self._note(node, _best(seen)) for node, seen in self._reveals.items()]

    def _note(self, node: ast.expr, best: InferredType) -> Finding:
        assumed = self._assumed.get(node, True)
        details = () if assumed is True else (f"assuming {assumed}",)
        tensor = best.tensor or Revealed(None, None, None)
        return self.source.finding(node, "note", "shape", f"type is {best.text}", details, tensor)

    @property
    def types(self) -> dict[SourceSpan, InferredType]:
        """Where a name is read and assigned, as in `x += 1`, it has the type that it is given."""
        ordered = sorted(self._types.items(), key=lambda item: item[0][1])
        found = {
            self._span(node): replace(_best(seen), role=role) for (node, role), seen in ordered
        }
        known = (item for item in found.items() if item[1].text != "unknown")
        return dict(sorted(known, key=itemgetter(0)))

    def _span(self, node: ast.expr | ast.stmt) -> SourceSpan:
        first, last, column = node.lineno, node.end_lineno or node.lineno, self.source.column
        return SourceSpan(
            first, column(first, node.col_offset), last, column(last, node.end_col_offset or 0)
        )

    @property
    def coverage(self) -> Coverage:
        source = self.source
        nodes = sorted(
            (n for n, known in self._known.items() if not known), key=attrgetter("lineno")
        )
        lines, unknown = [n.lineno for n in nodes], [expression_id(source, n) for n in nodes]
        losses: dict[tuple[int, str, str | None], list[int]] = {}
        for node, why in self._losses.items():
            if not self._known.get(node):
                losses.setdefault((node.lineno, *why), []).append(expression_id(source, node))
        for function in self._unannotated:
            start = bisect_left(lines, function.lineno)
            if inside := unknown[start : bisect_right(lines, function.end_lineno or 0)]:
                name = getattr(function, "name", "lambda")
                reason = f"{name} has no shape annotation, and no call gives it known shapes"
                losses[function.lineno, reason, None] = inside
        found = tuple(
            LostTrack(str(source.path), *source.locate(line), reason, callee, ids)
            for (line, reason, callee), ids in sorted(losses.items(), key=lambda loss: loss[0][0])
        )
        elsewhere = [expression_id(file, node) for node, file in self.known_elsewhere.items()]
        return Coverage(len(self._known) - len(nodes), len(self._known), found, unknown, elsewhere)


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


def _type(value: Value, facts: Facts) -> InferredType:
    tensor = revealed(facts, value) if isinstance(value, TensorValue) else None
    return InferredType(value_text(facts, value), tensor)


def _best(seen: dict[Priority, dict[InferredType, None]]) -> InferredType:
    merged = {priority: _merge(list(types)) for priority, types in seen.items()}
    if max(merged) >= Priority.ANY_INSTANCE:  # one call says nothing about the next
        merged.pop(Priority.CALLED, None)
    return merged[max(merged, key=lambda priority: (merged[priority].is_complete, priority))]


def _merge(types: list[InferredType]) -> InferredType:
    """Return a type that covers all of these."""
    texts = list(dict.fromkeys(one.text for one in types))
    text = " | ".join(texts if len(texts) <= 3 else [*texts[:2], "..."])
    tensors = [one.tensor for one in types if one.tensor]
    if len(tensors) < len(types):
        return InferredType(text, None)
    first, shapes = tensors[0], [tensor.shape for tensor in tensors if tensor.shape is not None]
    shape = None
    if len(shapes) == len(tensors) and len(set(map(len, shapes))) == 1:
        shape = tuple(
            axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True)
        )
    dtype = first.dtype if all(tensor.dtype == first.dtype for tensor in tensors) else None
    device = first.device if all(tensor.device == first.device for tensor in tensors) else None
    return InferredType(text, Revealed(shape, dtype, device))
