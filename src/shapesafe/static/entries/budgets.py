"""How many statements an entry point may run. Code that never states a shape is only skimmed."""

import ast
import re
from collections.abc import Iterable
from typing import Final

from shapesafe.static.entries.arguments import parameter_names
from shapesafe.static.objects.definitions import Function, Module

FULL: Final = 250_000
MODEST: Final = 5_000
_CONSTRUCTOR: Final = 30
_OWN_LINES: Final = 0
"""The function's own statements and torch's layers are run even with no budget."""

_STATES_SHAPES: Final = re.compile(
    r"torch\.(rand|zeros|ones|empty|full|tensor)\w*\(|reveal_type\(|__main__"
)


def for_top_level(module: Module) -> int:
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    script = (node for node in module.source.tree.body if not isinstance(node, definitions))
    return FULL if module.index.uses_shapes or _states_shapes(module, script) else _CONSTRUCTOR


def for_unannotated(function: Function | None) -> int:
    if function is None:
        return _CONSTRUCTOR
    module, node = function.home.module, function.node
    takes_nothing = not (parameter_names(function) or node.args.kwarg or node.args.vararg)
    is_script = not function.home.is_class or function.name.startswith("test")
    if takes_nothing or (is_script and _states_shapes(module, [node])):
        return FULL
    if module.index.uses_shapes and is_script:
        return MODEST
    return _CONSTRUCTOR if function.name == "__init__" else _OWN_LINES


def _states_shapes(module: Module, nodes: Iterable[ast.stmt | ast.expr]) -> bool:
    lines = module.source.lines
    texts = ("\n".join(lines[node.lineno - 1 : node.end_lineno]) for node in nodes)
    return any(map(_STATES_SHAPES.search, texts))
