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


_SIZED_BY_ARGUMENTS: Final = frozenset(
    {"range", "arange", "linspace", "zeros", "ones", "empty", "full", "rand", "randn", "randperm"}
    | {"new_zeros", "new_ones", "new_full", "view", "reshape", "expand", "repeat", "tile", "narrow"}
    | {"split", "chunk", "topk", "pad", "eye", "one_hot", "interpolate", "resize", "sample"}
    | {"choice", "choices", "where", "nonzero", "unique", "set", "filter", "bincount"}
)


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
            yield from _zipped(node.target, value)
        case ast.withitem(optional_vars=ast.expr() as variable, context_expr=value):
            yield variable, value


def _zipped(target: ast.expr, items: ast.expr) -> Iterable[tuple[ast.expr, ast.expr]]:
    match target, items:
        case ast.Tuple(elts=targets), ast.Call(func=ast.Name(id="zip"), args=parts):
            if len(targets) == len(parts) and not any(isinstance(p, ast.Starred) for p in parts):
                return zip(targets, parts, strict=True)
    return [(target, items)]


def trimmed_names(node: ast.AST) -> list[str]:
    """The containers that this one node drops items from, as a sliding window does."""
    match node:
        case ast.Delete(targets=targets):
            return [n for t in targets if isinstance(t, ast.Subscript) for n in target_names(t)]
        case ast.Call(func=ast.Attribute(value=owner, attr="pop" | "popleft" | "popitem")):
            return list(target_names(owner))
        case ast.Assign(value=value) if any(isinstance(n, ast.Slice) for n in ast.walk(value)):
            return grown_names(node)
    return []


def grown_names(node: ast.AST) -> list[str]:
    """The names that this one node adds to, as `total += n` and `losses.append(loss)` do."""
    match node:
        case ast.AugAssign(target=target):
            return list(target_names(target))
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _GROWING_METHODS:
            return list(target_names(owner))
        case ast.Assign(targets=[ast.Tuple() as both], value=ast.Tuple() as swapped) if set(
            target_names(both)
        ) == set(target_names(swapped)):
            return list(target_names(both))
        case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
            pairs = assignments(node)
            return [
                n for target, value in pairs for n in target_names(target) if n in read_names(value)
            ]
    return []


def size_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names whose values decide the size of something here."""
    sizes = [size for node in nodes for part in ast.walk(node) for size in _size_expressions(part)]
    return {path[-1] for size in sizes for path in value_paths(size)}


def _size_expressions(node: ast.AST) -> list[ast.expr]:
    """The parts of this one node whose values decide how large its result is."""
    match node:
        case ast.Slice(lower=lower, upper=upper):
            return [bound for bound in (lower, upper) if bound is not None]
        case ast.BinOp(left=ast.List(), op=ast.Mult(), right=count):
            return [count]
        case ast.Subscript(slice=ast.Compare() as mask):
            return [mask]
        case ast.comprehension(ifs=tests):
            return tests
        case ast.Call(func=callee) if name_of(callee) in _SIZED_BY_ARGUMENTS:
            return [*node.args, *(keyword.value for keyword in node.keywords)]
    return []


def assigned_in(statements: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset(
        name
        for statement in statements
        for node in ast.walk(statement)
        for target, _ in assignments(node)
        for name in target_names(target)
    )


def grown_in(statements: Iterable[ast.AST]) -> frozenset[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return frozenset(name for node in nodes for name in grown_names(node))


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
