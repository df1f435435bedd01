"""How many statements an entry point may run. Code that never states a shape is only skimmed."""

import ast
from typing import Final

from shapesafe.static.entries.arguments import parameter_names
from shapesafe.static.objects.definitions import FunctionValue, Module
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.state.state import FULL_FUEL

FULL: Final = FULL_FUEL
MODEST: Final = 5_000
SKIM: Final = 30
_OWN_LINES: Final = 0
"""The function's own statements and torch's layers are run even with no budget."""
_FACTORY_WORDS: Final = ("rand", "zeros", "ones", "empty", "full", "tensor")
_FACTORIES: Final = tuple(f"torch.{word}" for word in _FACTORY_WORDS)
_SCRIPT_WORDS: Final = ("reveal_type", "DataLoader", "parse_args", "backward")
_TELLING_WORDS: Final = (*_FACTORY_WORDS, *_SCRIPT_WORDS)


def for_top_level(module: Module) -> int:
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    script = (node for node in module.source.tree.body if not isinstance(node, definitions))
    is_worth_it = module.index.uses_shapes or any(_states_shapes(module, node) for node in script)
    return FULL if is_worth_it else SKIM


def for_unannotated(function: FunctionValue | None) -> int:
    if function is None:
        return SKIM
    module, node = function.home.module, function.node
    takes_nothing = not (parameter_names(function) or node.args.kwarg or node.args.vararg)
    is_script = not function.home.is_class or function.name.startswith("test")  # as unittest runs
    if takes_nothing or (is_script and _states_shapes(module, node)):
        return FULL
    if module.index.uses_shapes and is_script:
        return MODEST
    return SKIM if function.name == "__init__" else _OWN_LINES


def _states_shapes(module: Module, node: ast.stmt | ast.expr) -> bool:
    """Whether the code makes a tensor, asks for a type, or is the main part of a script."""
    match node:
        case ast.If(test=ast.Compare(left=ast.Name("__name__"))):
            return True
        case ast.Expr(ast.Call(ast.Name(), [], [])):
            return True
    if not module.index.may_name(node, _TELLING_WORDS):
        return False
    calls = (part.func for part in nodes_in(node) if type(part) is ast.Call)
    names = map(module.index.dotted_name, calls)
    return any(name.startswith(_FACTORIES) or name.endswith(_SCRIPT_WORDS) for name in names)
