"""Which of a loop's variables carry nothing from one turn to the next."""

import ast

from shapesafe.static.project.effects import effects_of
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.project.tree_caches import tree_cache


@tree_cache(maxsize=256)
def turn_locals(loop: ast.For | ast.AsyncFor | ast.While, module: ast.Module) -> frozenset[str]:
    """The variables that a turn assigns before it reads them, and that no function captures."""
    exposed: set[str] = set()
    if isinstance(loop, ast.While):
        exposed |= _names(loop.test, ast.Load)
    _scan(
        loop.body, set() if isinstance(loop, ast.While) else _names(loop.target, ast.Store), exposed
    )
    return frozenset(_names(loop, ast.Store) - exposed - _captured(module))


def _scan(block: list[ast.stmt], assigned: set[str], exposed: set[str]) -> None:
    """Add to `exposed` what the block may read before it is among the `assigned`."""
    for node in block:
        match node:
            case ast.Assign(targets):
                exposed |= _names(node, ast.Load) - assigned
                assigned.update(*(_names(target, ast.Store) for target in targets))
            case ast.For(target, source, body, orelse):
                exposed |= _names(source, ast.Load) - assigned
                _scan(body, assigned | _names(target, ast.Store), exposed)
                _scan(orelse, set(assigned), exposed)
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                exposed |= _names(test, ast.Load) - assigned
                _scan(body, set(assigned), exposed)
                _scan(orelse, set(assigned), exposed)
            case ast.With(items, body):
                exposed.update(*(_names(item, ast.Load) - assigned for item in items))
                _scan(body, assigned, exposed)
            case _:  # `x += 1` reads `x` too
                exposed |= _names(node, ast.expr_context) - assigned


def _names(node: ast.AST, context: type) -> set[str]:
    names = (part for part in nodes_in(node) if type(part) is ast.Name)
    return {name.id for name in names if isinstance(name.ctx, context)}


@tree_cache(maxsize=16)
def _captured(module: ast.Module) -> set[str]:
    functions = (
        node for node in nodes_in(module) if isinstance(node, ast.FunctionDef | ast.Lambda)
    )
    return set().union(*(_names(one, ast.Load) - effects_of(one).locals for one in functions))
