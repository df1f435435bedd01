"""Walking a syntax tree, faster than `ast.walk`."""

import ast
from typing import Final

_LEAVES: Final = frozenset({"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"})
_HAS_OTHER_ITEMS: Final = frozenset(
    {ast.Dict, ast.arguments, ast.Global, ast.Nonlocal, ast.MatchClass}
)
"""Their lists may hold names or None."""
_branches: dict[type, list[str]] = {}


def nodes_in(whole: ast.AST) -> list[ast.AST]:
    """Return the nodes in `ast.walk`'s order, without operators and load or store marks."""
    found = [whole]
    for node in found:
        kind = type(node)
        if kind is ast.Name or kind is ast.Constant:  # half of all nodes
            continue
        if (names := _branches.get(kind)) is None:
            names = _branches[kind] = [name for name in node._fields if name not in _LEAVES]
        children = node.__dict__
        for name in names:
            child = children.get(name)
            if type(child) is list:
                found += child if kind not in _HAS_OTHER_ITEMS else filter(_is_node, child)
            elif child is not None and type(child) is not str and type(child) not in (int, bool):
                found.append(child)
    return found


def _is_node(item: object) -> bool:
    return isinstance(item, ast.AST)


def is_main_block(statement: ast.stmt) -> bool:
    """Whether it is `if __name__ == "__main__":`, with no `else`."""
    match statement:
        case ast.If(
            ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), _, []
        ):
            return True
    return False
