"""Which top-level statements of a module give each global its value."""

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Final

from shapesafe.static.project.sources import SourceFile
from shapesafe.static.project.syntax import nodes_in

_MAY_HAVE_SHAPE: Final = re.compile(r"Tensor[\s)]*[,#\\][\s(]*[rRuU]?[\"'#\\]")
_BLOCKS = ("finalbody", "orelse", "handlers", "cases", "body", "items")

_BLOCKS_OF: Final[dict[type, list[str]]] = {
    kind: [name for name in _BLOCKS[:-1] if name in getattr(kind, "_fields", ())]
    for kind in (*ast.stmt.__subclasses__(), ast.ExceptHandler, ast.match_case)
}
CONTAINER_CHANGERS: Final = frozenset(
    {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"}
)
DEFAULT_SETTERS: Final = frozenset(
    {"set_default_device", "set_default_dtype", "set_default_tensor_type"}
)


class Index:
    """Facts about a module's syntax. A search of its text only ever saves a walk of the tree."""

    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.writers: dict[str, list[int]] = {}
        """The positions of the statements that bind each name, or change its object."""
        self._with_aliases: dict[tuple[str, ...], tuple[str, ...]] = {}
        self.stars: list[tuple[int, ast.ImportFrom]] = []
        for position, statement in enumerate(source.tree.body):
            for name in dict.fromkeys(self._all_written(statement, position)):
                self.writers.setdefault(name, []).append(position)

    @cached_property
    def _statements(self) -> list[ast.AST]:
        """All of them, at any depth, those of the top level first."""
        found: list[ast.AST] = list(self.source.tree.body)
        for node in found:
            for block in _BLOCKS_OF.get(type(node), ()):
                found += getattr(node, block)
        return found

    def _statements_if(self, *words: str) -> list[ast.AST]:
        return self._statements if any(word in self.source.text for word in words) else []

    @cached_property
    def rebound(self) -> frozenset[str]:
        """The globals that some function assigns."""
        declarations = (node for node in self._statements_if("global") if type(node) is ast.Global)
        return frozenset(name for node in declarations for name in node.names)

    @cached_property
    def has_dynamic_globals(self) -> bool:
        """Whether `exec` or `globals()` may assign any of them."""
        return any(map(_assigns_any_global, self._statements_if("exec", "globals", "setattr")))

    @cached_property
    def default_setters(self) -> frozenset[str]:
        """Which of torch's `set_default_*` functions it calls."""
        calls = (
            node.value for node in self._statements_if("set_default_") if type(node) is ast.Expr
        )
        return DEFAULT_SETTERS.intersection(map(self.callee_name, calls))

    @cached_property
    def _imports(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for node in self._statements:
            if type(node) is ast.Import:
                names |= {alias.asname: alias.name for alias in node.names if alias.asname}
            elif type(node) is ast.ImportFrom:
                names |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        return names

    def dotted_name(self, node: ast.expr) -> str:
        """`torch.zeros` for `th.zeros` after `import torch as th`; empty if it is no name."""
        if isinstance(node, ast.Attribute):
            return f"{self.dotted_name(node.value)}.{node.attr}"
        return self._imports.get(node.id, node.id) if isinstance(node, ast.Name) else ""

    def may_name(self, node: ast.stmt | ast.expr, words: tuple[str, ...]) -> bool:
        """False only if no name in the code, or what it was imported as, holds one of the words."""
        if words not in self._with_aliases:
            aliases = (a for a, name in self._imports.items() if any(w in name for w in words))
            self._with_aliases[words] = (*words, *aliases)
        text = "".join(self.source.lines[node.lineno - 1 : node.end_lineno])
        return any(word in text for word in self._with_aliases[words])

    def callee_name(self, node: ast.AST) -> str:
        """The last part of the dotted name that a call calls; empty for any other node."""
        return self.dotted_name(node.func).rpartition(".")[2] if type(node) is ast.Call else ""

    @cached_property
    def filled(self) -> frozenset[str]:
        """The containers that some function may change, such as a registry; `.x` is `self.x`."""
        nested = self._statements[len(self.source.tree.body) :]
        simple = (node for node in nested if type(node) in (ast.Assign, ast.AugAssign, ast.Expr))
        changed = (owner for node in simple for owner in _changed_containers(node))
        return frozenset(filter(None, map(_container_name, changed)))

    @cached_property
    def uses_shapes(self) -> bool:
        """Whether it imports jaxtyping or shapesafe, or has a shape in an annotation."""
        text = self.source.text
        if "jaxtyping" in text or "shapesafe" in text:
            imported = (name for node in self._statements for name in _imported_modules(node))
            if any(name.partition(".")[0] in ("jaxtyping", "shapesafe") for name in imported):
                return True
        statements = self._statements if _MAY_HAVE_SHAPE.search(text) else ()
        annotations = (one for node in statements for one in _annotations(node) if one)
        return any(_is_shaped(part) for one in annotations for part in nodes_in(one))

    def excerpt(self, names: Iterable[str], *, with_lines: bool) -> Iterator[str]:
        """All that an analysis which asks for only these globals can learn from the file."""
        yield f"{self.uses_shapes} {self.has_dynamic_globals} {sorted(self.default_setters)}"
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
        """Yield the globals that a statement binds. It does not recurse, as `elif`s nest deeply."""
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


def _changed_containers(statement: ast.AST) -> list[ast.expr]:
    found: list[ast.expr] = []
    if type(statement) is ast.Assign:
        found += [target for target in statement.targets if type(target) is ast.Subscript]
    elif type(statement) is ast.AugAssign and type(statement.target) is ast.Subscript:
        found.append(statement.target)
    call = getattr(statement, "value", None)
    if type(call) is ast.Call and type(method := call.func) is ast.Attribute:
        is_change = method.attr in CONTAINER_CHANGERS or type(method.value) is ast.Subscript
        found += [method.value] * is_change
    return found


def _container_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Subscript):
        node = node.value
    return f".{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def _assigns_any_global(statement: ast.AST) -> bool:
    match statement:
        case (
            ast.Expr(ast.Call(ast.Name("exec"), [_] | [_, ast.Call(ast.Name("globals")), *_]))
            | ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("globals")), "update")))
            | ast.Assign([ast.Subscript(ast.Call(ast.Name("globals")))])
            | ast.Expr(
                ast.Call(ast.Name("setattr"), [ast.Subscript(slice=ast.Name("__name__")), *_])
            )
        ):
            return True
    return False


def _imported_modules(node: ast.AST) -> list[str]:
    if type(node) is ast.ImportFrom:
        return [node.module or ""]
    return [alias.name for alias in node.names] if type(node) is ast.Import else []


def _annotations(node: ast.AST) -> list[ast.expr | None]:
    match node:
        case ast.FunctionDef(args=spec):
            parameters = (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)
            return [node.returns, *(parameter.annotation for parameter in parameters)]
        case ast.AnnAssign(annotation=annotation) | ast.Assign(value=ast.Subscript() as annotation):
            return [annotation]
    return []


def _is_shaped(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(
            slice=ast.Tuple(
                [ast.Name("Tensor") | ast.Attribute(attr="Tensor"), ast.Constant(str()), *_]
            )
        ):
            return True
    return False
