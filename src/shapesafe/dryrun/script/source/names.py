"""Which names a piece of syntax reads, assigns and grows.

A name is a variable, an attribute or a constant key: `step`, `self.step` and `state["step"]` are
all "step". That confuses unrelated names, which can only make a verdict more careful.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import Final

_GROWING_METHODS: Final = frozenset(
    {"append", "appendleft", "extend", "add", "update", "insert", "setdefault", "pop", "popleft"}
    | {"remove", "put", "push"}
)
_SIZE_ATTRIBUTES: Final = frozenset({"shape", "size", "ndim", "dtype", "device", "numel", "dim"})


def name_of(node: ast.AST) -> str | None:
    """The name that a target or an operand stands for. An item has its container's."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(slice=ast.Constant(value=str(key))):
            return key
        case ast.Subscript(value=container) | ast.Starred(value=container):
            return name_of(container)
    return None


def read_names(node: ast.AST) -> set[str]:
    found = {name_of(part) for part in ast.walk(node)}
    return {name for name in found if name is not None and name != "self"}


def target_names(target: ast.AST) -> Iterator[str]:
    if isinstance(target, ast.Tuple | ast.List):
        for element in target.elts:
            yield from target_names(element)
    elif (name := name_of(target)) is not None:
        yield name


def assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target that this one node binds, with the expression that its value comes from."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)) if len(
            targets
        ) == len(values):
            yield from zip(targets, values, strict=True)
        case ast.Assign(targets=targets, value=value):
            yield from ((each, value) for each in targets)
        case ast.AnnAssign(value=ast.expr() as value) | ast.NamedExpr(value=value):
            yield node.target, value
        case ast.For(iter=value) | ast.comprehension(iter=value):
            yield node.target, value
        case ast.withitem(optional_vars=ast.expr() as variable, context_expr=value):
            yield variable, value


def grown_name(node: ast.AST) -> str | None:
    """The name that this one node adds to, as `total += n` and `losses.append(loss)` do."""
    match node:
        case ast.AugAssign(target=target):
            return name_of(target)
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _GROWING_METHODS:
            return name_of(owner)
    for target, value in () if isinstance(node, ast.For) else assignments(node):
        if (name := name_of(target)) is not None and name in read_names(value):
            return name
    return None


def assigned_in(statements: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset(
        name
        for statement in statements
        for node in ast.walk(statement)
        for target, _ in assignments(node)
        for name in target_names(target)
    )


def grown_in(statements: Iterable[ast.AST]) -> frozenset[str]:
    names = (grown_name(node) for statement in statements for node in ast.walk(statement))
    return frozenset(name for name in names if name is not None)


def value_paths(node: ast.AST) -> set[tuple[str, ...]]:
    """The dotted names whose values, and not just whose sizes, an expression uses."""
    match node:
        case ast.Call(func=ast.Name(id="len" | "isinstance" | "type")) | ast.Lambda():
            return set()
        case ast.Attribute(attr=attribute) if attribute in _SIZE_ATTRIBUTES:
            return set()
        case ast.Call(func=ast.Attribute(value=owner, attr=method)):
            parts = [*node.args, *node.keywords, *([] if method in _SIZE_ATTRIBUTES else [owner])]
            return {path for part in parts for path in value_paths(part)}
    if path := _dotted(node):
        return {path}
    return {path for child in ast.iter_child_nodes(node) for path in value_paths(child)}


def _dotted(node: ast.AST) -> tuple[str, ...]:
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=owner, attr=name) if name not in _SIZE_ATTRIBUTES:
            return (*start, name) if (start := _dotted(owner)) else ()
    return ()
