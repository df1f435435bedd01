"""Which top-level statements of a module give each global its value."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

from shapesafe.static.project.sources import Source

_BLOCKS = ("finalbody", "orelse", "handlers", "cases", "body", "items")
_GLOBAL = re.compile(r"(?:\n[ \t]|[;:])[ \t]*+global[ \t]+(\w+(?:[ \t]*,[\s\\]*\w+)*)")
_SHAPED = re.compile(r"\[(?:\w+\.)?Tensor, *[\"']")
_CHANGE = re.compile(
    r"\n[ \t]++(?:\w++ = )?+(?:\w++(?:\.\w++)*?)??(\.?\b\w++)(?:\[.*\](?: [-+|]?= |\.\w+\()"
    r"|\.(?:append|extend|insert|add|update|setdefault|pop|remove|clear)\()"
)


class Index:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.writers: dict[str, list[int]] = {}
        """The positions of the statements that bind each name, or change its object."""
        self.stars: list[tuple[int, ast.ImportFrom]] = []
        for position, statement in enumerate(source.tree.body):
            for name in dict.fromkeys(self._all_written(statement, position)):
                self.writers.setdefault(name, []).append(position)

    @cached_property
    def rebound(self) -> frozenset[str]:
        """The globals that some function assigns. Reading the text is far quicker than the tree."""
        lists = _GLOBAL.findall(self.source.text) if "global " in self.source.text else []
        return frozenset(name for names in lists for name in re.findall(r"\w+", names))

    @cached_property
    def filled(self) -> frozenset[str]:
        """The containers that some function may change, such as a registry; `.x` is `self.x`."""
        return frozenset(_CHANGE.findall(self.source.text))

    @cached_property
    def uses_shapes(self) -> bool:
        """Whether its annotations are worth reading, if it is not among the checked files."""
        text = self.source.text
        return "jaxtyping" in text or "shapesafe" in text or bool(_SHAPED.search(text))

    def excerpt(self, names: Iterable[str], *, with_lines: bool) -> Iterator[str]:
        """All that an analysis which asks for only these globals can learn from the file."""
        yield str(self.uses_shapes)
        positions = {position for position, _ in self.stars}
        for name in names:
            positions.update(self.writers.get(name, ()))
            yield f"{name} {name in self.rebound} {name in self.filled}"
        for position in sorted(positions):
            node = self.source.tree.body[position]
            decorators = getattr(node, "decorator_list", ())
            first = min(part.lineno for part in (node, *decorators))
            lines = self.source.lines[first - 1 : node.end_lineno]
            yield f"{first if with_lines else ''} {node.col_offset} {len(lines)}"
            yield from lines

    def may_shadow(self, submodule: str) -> bool:
        """As `from .alexnet import *` does, with the function `alexnet`."""
        stars = (node.module or "" for _, node in self.stars)
        return submodule in self.writers or any(s.rpartition(".")[2] == submodule for s in stars)

    def is_generator(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
        if not self._yield_lines:
            return False
        first = bisect_left(self._yield_lines, function.lineno)
        last = bisect_right(self._yield_lines, function.end_lineno or function.lineno)
        return first < last and any(map(_yields, function.body))

    @cached_property
    def _yield_lines(self) -> list[int]:
        lines = self.source.lines if "yield" in self.source.text else ()
        return [number for number, line in enumerate(lines, 1) if "yield" in line]

    @cached_property
    def exported(self) -> frozenset[str] | None:
        """`__all__`, if it is written out once."""
        positions = self.writers.get("__all__", [])
        match [self.source.tree.body[position] for position in positions]:
            case [ast.Assign(value=ast.List(elts=names) | ast.Tuple(elts=names))]:
                texts = [n.value for n in names if isinstance(n, ast.Constant)]
                return frozenset(map(str, texts)) if len(texts) == len(names) else None
        return None

    def _written(self, node: ast.AST, position: int) -> Iterator[str]:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.ImportFrom(names=[ast.alias(name="*")]):
                self.stars.append((position, node))
            case ast.Import() | ast.ImportFrom():
                yield from (alias.asname or alias.name.partition(".")[0] for alias in node.names)
            case ast.Assign(targets=targets) | ast.Delete(targets=targets):
                for target in targets:
                    yield from _roots(target)
            case ast.AnnAssign(target=target) | ast.AugAssign(target=target):
                yield from _roots(target)
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))):
                if not isinstance(owner, ast.Attribute):
                    yield from _roots(owner)
            case ast.For(target=target) | ast.withitem(optional_vars=ast.expr() as target):
                yield from _roots(target)
            case ast.stmt() if type(node).__name__ == "TypeAlias":  # from Python 3.12
                yield from _roots(vars(node)["name"])

    def _all_written(self, statement: ast.stmt, position: int) -> Iterator[str]:
        """Without recursion, as a long chain of `elif`s is as deep as it is long."""
        waiting: list[ast.AST] = [statement]
        while waiting:
            node = waiting.pop()
            yield from self._written(node, position)
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                for block in _BLOCKS:
                    waiting += reversed(getattr(node, block, ()))


def _yields(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return False
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(
        map(_yields, ast.iter_child_nodes(node))
    )


def _roots(target: ast.expr) -> Iterator[str]:
    match target:
        case ast.Name():
            yield target.id
        case ast.Tuple() | ast.List():
            for item in target.elts:
                yield from _roots(item)
        case ast.Starred() | ast.Subscript() | ast.Attribute():
            yield from _roots(target.value)
