"""Says where each axis of a tensor came from, by following its size back through the function."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from shapesafe.editor.hints import hints_of, knows_shape
from shapesafe.editor.syntax import (
    Definition,
    FunctionNode,
    TypedFile,
    definitions_at,
    statements_in,
    tensor_parts,
)
from shapesafe.static.reporting.types import SourceSpan
from shapesafe.static.reporting.wording import code_text


@dataclass(frozen=True)
class Hover:
    span: SourceSpan
    markdown: str


def hover_at(file: TypedFile, line: int, column: int) -> Hover | None:
    """For the innermost tensor at a place."""

    def has_place(node: ast.expr | ast.stmt) -> bool:
        span = file.span(node)
        return span[:2] <= (line, column) < span[2:]

    statements = [s for s in statements_in(file.source.tree, nested=True) if has_place(s)]
    nodes = [n for s in statements[-1:] for n in ast.walk(s) if isinstance(n, ast.expr)]
    typed = [node for node in nodes if has_place(node) and file.type_of(node)]
    innermost = typed[-1] if typed else None
    inferred = innermost and file.type_of(innermost)
    if not (inferred and knows_shape(inferred)):
        for hint in hints_of(file):
            # Within a `return`, only its keyword stands for the whole value.
            is_inner = isinstance(hint.node, ast.Return) and hint.node.value in typed
            if has_place(hint.node) and (hint.is_from_run or not (inferred or is_inner)):
                note = "\n\nSeen by the last `shapesafe run`." * hint.is_from_run
                return Hover(file.span(hint.node), _block(hint.text) + note)
    if not (innermost and inferred):
        return None
    origins = _Origins(file, definitions_at(file.source.tree, line))
    axes = origins.axes_of(innermost)
    rows = [f"- `{size}`: {origins.of(innermost, axis)}" for axis, size in enumerate(axes)]
    heading = _block(f"{code_text(file.source, innermost)}: {inferred.text}")
    return Hover(file.span(innermost), "\n".join([heading, *rows]))


def _block(code: str) -> str:
    return f"```python\n{code}\n```"


class _Origins:
    def __init__(self, file: TypedFile, definitions: list[Definition]) -> None:
        self._file, self._definitions = file, definitions
        scope = definitions[-1] if definitions else file.source.tree
        self._assignments = [
            (name, statement)
            for statement in statements_in(scope, nested=False)
            for name in _assigned_by(statement)
        ]

    def axes_of(self, node: ast.expr) -> list[str]:
        inferred = self._file.type_of(node)
        parts = inferred and tensor_parts(inferred.text)
        return parts[1] if parts else []

    def of(self, node: ast.expr, axis: int) -> str:
        """Where the axis first had its size."""
        is_unknown = self.axes_of(node)[axis] in ("?", "...")
        while step := self._step_back(node, axis):
            node, axis = step
        if isinstance(node, ast.Name) and (argument := self._argument(node)):
            return f"axis {axis} of the argument `{node.id}`, {self._place(argument)}"
        made = self._value_of(node) or node
        verb = "lost in" if is_unknown else "from"
        return f"{verb} {self._quoted(made)}{self._definition(made)}"

    def _step_back(self, node: ast.expr, axis: int) -> tuple[ast.expr, int] | None:
        axes = self.axes_of(node)
        for earlier in self._inputs(node):
            others = self.axes_of(earlier)
            aligned = [axis, axis + len(others) - len(axes)]
            # One number may be two different axes, unless they have only been reordered.
            can_move = not axes[axis].isdigit() or sorted(axes) == sorted(others)
            moved = range(len(others)) if can_move and axes[axis] != "?" else ()
            for other in (*aligned, *moved):
                if 0 <= other < len(others) and others[other] == axes[axis]:
                    return earlier, other
        return None

    def _inputs(self, node: ast.expr) -> Iterator[ast.expr]:
        """The tensors that this one is, or was computed from."""
        if not isinstance(node, ast.Name):
            for part in ast.iter_child_nodes(node):
                yield from self._tensors_in(part)
        elif value := self._value_of(node):
            yield from self._tensors_in(value)
        elif earlier := self._last_assignment(node):
            yield earlier

    def _tensors_in(self, node: ast.AST) -> Iterator[ast.expr]:
        if isinstance(node, ast.expr) and self.axes_of(node):
            yield node
        elif not isinstance(node, ast.comprehension):
            for part in ast.iter_child_nodes(node):
                yield from self._tensors_in(part)

    def _value_of(self, target: ast.expr) -> ast.expr | None:
        statement = next((s for name, s in self._assignments if name is target), None)
        return (
            statement.iter if isinstance(statement, ast.For) else getattr(statement, "value", None)
        )

    def _last_assignment(self, node: ast.Name) -> ast.Name | None:
        """The last one above that gave the name this type, which passes over other branches."""
        for name, _ in reversed(self._assignments):
            value = self._value_of(name) if name.id == node.id else None
            is_above = value and self._file.span(value)[2:] <= self._file.span(node)[:2]
            if is_above and self.axes_of(name) == self.axes_of(node):
                return name
        return None

    def _argument(self, node: ast.Name) -> ast.arg | None:
        if self._value_of(node) is not None:
            return None
        functions = (one for one in reversed(self._definitions) if isinstance(one, FunctionNode))
        parts = (part for function in functions for part in ast.walk(function.args))
        return next((p for p in parts if isinstance(p, ast.arg) and p.arg == node.id), None)

    def _definition(self, node: ast.expr) -> str:
        """Where the layer that is called, or the parameter that is used, was made."""
        used = node.func if isinstance(node, ast.Call) else node
        classes = [one for one in self._definitions if isinstance(one, ast.ClassDef)]
        is_own = isinstance(used, ast.Attribute) and bool(classes)
        text = ast.unparse(used)
        for statement in statements_in(
            classes[-1] if is_own else self._file.source.tree, nested=is_own
        ):
            if isinstance(statement, ast.Assign) and text in map(ast.unparse, statement.targets):
                return f"; {self._quoted(statement)}"
        return ""

    def _quoted(self, node: ast.expr | ast.stmt) -> str:
        return f"`{code_text(self._file.source, node)}`, {self._place(node)}"

    def _place(self, node: ast.expr | ast.stmt | ast.arg) -> str:
        return self._file.source.place(node.lineno)


def _assigned_by(statement: ast.stmt) -> Iterator[ast.Name]:
    targets = [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
    nodes = (node for target in targets if target for node in ast.walk(target))
    return (
        node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
