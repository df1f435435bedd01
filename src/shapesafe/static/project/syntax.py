"""Walking a syntax tree, faster than `ast.walk`."""

import ast
from typing import Final

_LEAVES: Final = frozenset({"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"})
_branches: dict[type, list[str]] = {}


def nodes_in(whole: ast.AST) -> list[ast.AST]:
    """In `ast.walk`'s order, without operators and the marks of loading and storing."""
    found = [whole]
    for node in found:
        if (names := _branches.get(type(node))) is None:
            names = _branches[type(node)] = [name for name in node._fields if name not in _LEAVES]
        for name in names:
            child = getattr(node, name, None)
            if type(child) is list:
                found += [item for item in child if isinstance(item, ast.AST)]
            elif isinstance(child, ast.AST):
                found.append(child)
    return found
