"""Which updates of a variable start afresh in each iteration, and so carry nothing over."""

import ast
from collections.abc import Iterator, Sequence

from shapesafe.dryrun.script.source.names import grown_names


def fresh_updates(tree: ast.AST) -> set[tuple[ast.AST, str]]:
    """Return each statement such as `x = x.cuda()` whose variable its iteration or call has set."""
    found: set[tuple[ast.AST, str]] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.For | ast.While):
            found.update(_within(node.body, _variables(getattr(node, "target", node))))
        elif isinstance(node, ast.FunctionDef):
            arguments = {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
            found.update(_within(node.body, arguments))
    return found


def _within(block: Sequence[ast.AST], bound: set[str]) -> Iterator[tuple[ast.AST, str]]:
    """`bound` are the variables that have surely been set. It does not enter inner loops."""
    for statement in block:
        if isinstance(statement, ast.Assign | ast.AugAssign):
            targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
            variables = {name for target in targets for name in _variables(target)}
            grown = set(grown_names(statement))
            yield from ((statement, name) for name in grown & variables & bound)
            bound |= variables - grown
        elif isinstance(statement, ast.With):
            yield from _within(statement.body, bound)
        elif isinstance(statement, ast.If | ast.Try):
            yield from _within(statement.body, set(bound))
            yield from _within(statement.orelse, set(bound))


def _variables(target: ast.AST | None) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return {name for element in target.elts for name in _variables(element)}
    return {target.id} if isinstance(target, ast.Name) else set()
