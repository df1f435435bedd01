"""Finds the one operand of a failed division or subscript whose value made it fail."""

import ast

from shapesafe.dryrun.script.source.names import name_of
from shapesafe.dryrun.script.source.program import Program
from shapesafe.dryrun.sites import Site


def deciding_operand(error: BaseException, site: Site, program: Program) -> ast.expr | None:
    """Return the divisor, the index into a list that was written out, or a misspelt key."""
    match error, _node_at(program.trees[site.file], site):
        case ZeroDivisionError(), ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod()) as node:
            return node.right
        case IndexError(), ast.Subscript(value=ast.Name() | ast.Attribute() as items) as node:
            is_list = str(error).startswith(("list index", "tuple index"))
            return node.slice if is_list and program.dataflow.is_listed(name_of(items)) else None
        case KeyError(), ast.Subscript(slice=ast.Constant(value=str(key))) as node:
            return node.slice if _is_only_looked_up(key, program) else None
    return None


def _node_at(tree: ast.Module, site: Site) -> ast.AST | None:
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.BinOp | ast.Subscript))
    spans = {(n.lineno, n.end_lineno, n.col_offset, n.end_col_offset): n for n in nodes}
    return next((node for span, node in spans.items() if span == site.span), None)


def _is_only_looked_up(key: str, program: Program) -> bool:
    """Whether no line of the user's could have put it into a dict."""
    trees = (tree for file, tree in program.trees.items() if program.is_users(file))
    nodes = [node for tree in trees for node in ast.walk(tree)]
    looked_up = {
        n.slice for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Load)
    }
    mentions = (n for n in nodes if isinstance(n, ast.Constant) and n.value == key)
    keywords = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    return key not in keywords and all(mention in looked_up for mention in mentions)
