"""Looks up the nodes of a file's tree, and their inferred types."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from shapesafe.static.project.sources import SourceFile
from shapesafe.static.reporting.types import InferredType, SourceSpan

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
Definition: TypeAlias = FunctionNode | ast.ClassDef

_TENSOR = re.compile(r"([\w|]+)\[([^\[\]]*)\](?: on \S+)?")
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


@dataclass(frozen=True)
class TypedFile:
    source: SourceFile
    types: Mapping[SourceSpan, InferredType]
    seen: Mapping[tuple[int, int], str]
    """By the last run: see `last_run.seen_in`."""

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> SourceSpan:
        first, last, column = node.lineno, node.end_lineno or node.lineno, self.source.column
        return SourceSpan(
            first, column(first, node.col_offset), last, column(last, node.end_col_offset or 0)
        )

    def type_of(self, node: ast.expr | ast.stmt) -> InferredType | None:
        return self.types.get(self.span(node))


def tensor_parts(text: str) -> tuple[str, list[str]] | None:
    """The dtype and the axes of a type such as `float32[batch, 64]`, if it is one tensor's."""
    if (match := _TENSOR.fullmatch(text)) is None:
        return None
    return match[1], match[2].split(", ") if match[2] else []


def statements_in(node: ast.AST, *, nested: bool) -> Iterator[ast.stmt]:
    """In the order of the text; if `nested`, also those within functions and classes."""
    waiting = _children(node)[::-1]
    while waiting:
        if isinstance(part := waiting.pop(), ast.stmt):
            yield part
        if nested or not isinstance(part, Definition):
            waiting += _children(part)[::-1]


def definitions_at(tree: ast.Module, line: int) -> list[Definition]:
    """The classes and functions that have this line, outermost first."""
    found: list[Definition] = []
    while True:
        statements = statements_in(found[-1] if found else tree, nested=False)
        definitions = (node for node in statements if isinstance(node, Definition))
        inner = next((d for d in definitions if d.lineno <= line <= (d.end_lineno or 0)), None)
        if inner is None:
            return found
        found.append(inner)


def _children(node: ast.AST) -> list[ast.AST]:
    return [child for block in _BLOCKS for child in getattr(node, block, ())]
