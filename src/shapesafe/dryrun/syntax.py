"""What the code at a site is, by its syntax tree, so that no verdict depends on spelling."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from typing import Final

import torch

from shapesafe.dryrun.sites import Site, Span

_EXITS: Final = frozenset({"exit", "quit", "_assert"})


def statements_at(site: Site) -> tuple[ast.stmt, ...]:
    """Return the statements round a site, outermost first. Empty with no source."""
    nodes, span = ast.walk(_tree(site.file)), site.span
    return tuple(node for node in nodes if isinstance(node, ast.stmt) and _holds(node, span))


def _tree(file: str) -> ast.Module:
    return _parsed("".join(linecache.getlines(file)))


@lru_cache(maxsize=16)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # The file was edited since it was imported.
        return ast.Module([], [])


def _holds(node: ast.stmt, span: Span) -> bool:
    start = node.col_offset if span.start is None else span.start
    end = node.end_lineno or node.lineno, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= (span.line, start) < end


def _statement(site: Site) -> ast.stmt | None:
    return next(reversed(statements_at(site)), None)


@lru_cache(maxsize=256)
def is_loop_test(site: Site) -> bool:
    return isinstance(_statement(site), ast.While)


def is_in_assert(site: Site) -> bool:
    return isinstance(_statement(site), ast.Assert)


def only_refuses(test: Site, failed: Site) -> bool:
    """Whether `test` decides an `assert`, or a branch ending in `raise`, that holds `failed`."""
    decision, around = _statement(test), statements_at(failed)
    if test.file != failed.file or decision not in around:
        return False
    if isinstance(decision, ast.If):
        branches = (b for b in (decision.body, decision.orelse) if any(s in around for s in b))
        return any(_stops(branch[-1]) for branch in branches)
    return isinstance(decision, ast.Assert) and failed.offset > test.offset


def _stops(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise() | ast.Assert(test=ast.Constant(value=False | 0)):
            return True
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
            return name in _EXITS
    return False


@lru_cache(maxsize=1024)
def catching_statements(site: Site, classes: frozenset[str]) -> tuple[int, ...]:
    """Return the line of each `try` round a site that can catch one of these classes and go on."""
    around = statements_at(site)
    return tuple(
        node.lineno
        for node in around
        if isinstance(node, ast.Try) and any(statement in around for statement in node.body)
        if any(_catches(h, classes) and not _stops(h.body[-1]) for h in node.handlers)
    )


def _catches(handler: ast.ExceptHandler, classes: frozenset[str]) -> bool:
    if handler.type is None:
        return True
    nodes = ast.walk(handler.type)
    return any(getattr(node, "id", getattr(node, "attr", None)) in classes for node in nodes)


def uses_a_device_variable(site: Site) -> bool:
    """Whether the statement puts a tensor on a device that is not written out."""
    statement = _statement(site)
    return statement is not None and any(map(_is_variable, _device_arguments(statement)))


def global_on_a_device_variable(site: Site) -> Site | None:
    """Return the assignment that put there a global which the statement at `site` uses."""
    if (statement := _statement(site)) is None:
        return None
    used = _names(statement, ast.Load) & set(site.code.co_names)
    for node in ast.walk(_tree(site.file)):
        if isinstance(node, ast.Assign | ast.AnnAssign) and used & _names(node, ast.Store):
            assignment = Site(site.code.replace(co_firstlineno=node.lineno), -1)
            if uses_a_device_variable(assignment):
                return assignment
    return None


def _names(node: ast.AST, use: type) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}


def _device_arguments(statement: ast.stmt) -> Iterator[ast.expr]:
    for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
        yield from (keyword.value for keyword in call.keywords if keyword.arg == "device")
        if isinstance(call.func, ast.Attribute) and call.func.attr == "to":
            yield from call.args[:1]


def _is_variable(argument: ast.expr) -> bool:
    match argument:
        case ast.Constant() | ast.Call(args=[ast.Constant(value="cpu")]):
            return False
        case ast.Attribute(attr=name):
            return name != "dtype" and not isinstance(vars(torch).get(name), torch.dtype)
    return True
