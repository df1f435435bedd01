"""What a function's own statements may change, going by its syntax alone."""

import ast
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

from shapesafe.static.project.index import CONTAINER_CHANGERS
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.project.tree_caches import tree_cache

FORM_CHANGERS: Final = frozenset(
    {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_", "resize_"}
    | {"resize_as_", "as_strided_", "set_"}
)
"""The methods that change a tensor's shape in place."""
GRADIENT_CHANGERS: Final = frozenset({"requires_grad_", "detach_"})
MODULE_CASTS: Final = frozenset(
    {"to", "type", "float", "double", "half", "bfloat16", "cpu", "cuda", "to_empty"}
)
"""These change a module in place, and leave a tensor as it is."""
_CHANGERS: Final = (
    CONTAINER_CHANGERS
    | FORM_CHANGERS
    | GRADIENT_CHANGERS
    | MODULE_CASTS
    | {"add_module", "register_module", "register_buffer", "register_parameter", "set_submodule"}
    | {"load_state_dict", "train", "eval", "sort", "reverse", "popitem"}
)


@dataclass
class Effects:
    locals: set[str] = field(default_factory=set)
    """The parameters, and the other variables that it binds."""
    new: set[str] = field(default_factory=set)
    """The variables that are assigned a list or a dict display, which nothing else then holds."""
    outer: set[str] = field(default_factory=set)
    """The names that it declares `global` or `nonlocal`."""
    changes: list[tuple[ast.expr, str]] = field(default_factory=list)
    """Each object that it calls a changing method of, with that; `[]` for setting an item."""
    stores: list[tuple[ast.expr, str]] = field(default_factory=list)
    """Each object that it sets an attribute of, with that; `*` if the name is computed."""
    calls: list[ast.Call] = field(default_factory=list)
    """Its other calls."""

    @cached_property
    def changes_tensor_types(self) -> bool:
        names = {name for _, name in (*self.changes, *self.stores)}
        return bool(names & {"data", "requires_grad", *FORM_CHANGERS, *GRADIENT_CHANGERS})


@tree_cache(maxsize=2048)
def effects_of(function: ast.AST) -> Effects:
    effects = Effects()
    statements: set[ast.expr] = set()  # each comes before its own parts
    parameters = set()
    for node in nodes_in(function):
        if type(node) is ast.Name:
            if type(node.ctx) is ast.Store:
                effects.locals.add(node.id)
        elif type(node) is ast.Attribute:
            if type(node.ctx) is not ast.Load:
                effects.stores.append((node.value, node.attr))
        elif type(node) is ast.Call:
            if type(node.func) is ast.Attribute and node.func.attr in _CHANGERS:
                if node in statements or node.func.attr not in MODULE_CASTS:  # not `x = x.float()`
                    effects.changes.append((node.func.value, node.func.attr))
            elif getattr(node.func, "id", "") in ("setattr", "delattr") and node.args:
                effects.stores.append((node.args[0], "*"))
            else:
                effects.calls.append(node)
        elif type(node) is ast.Assign:
            if type(node.value) in (ast.List, ast.Dict) and len(node.targets) == 1:
                effects.new.add(getattr(node.targets[0], "id", "?"))
        elif type(node) is ast.arg:
            parameters.add(node.arg)
        elif type(node) is ast.Expr:
            statements.add(node.value)
        elif type(node) is ast.Lambda:
            statements.add(node.body)
        elif type(node) is ast.Subscript:
            if type(node.ctx) is not ast.Load:
                effects.changes.append((node.value, "[]"))
        elif type(node) is ast.Global or type(node) is ast.Nonlocal:
            effects.outer.update(node.names)
    effects.locals = (effects.locals | parameters) - effects.outer
    effects.new -= parameters
    return effects


def root_name(node: ast.expr) -> str | None:
    """`a` of `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None
