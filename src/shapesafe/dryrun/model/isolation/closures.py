"""The variables that a function uses without being passed them."""

from collections.abc import Iterator
from types import CellType, CodeType
from typing import Any


def named_variables(function: Any) -> dict[str, Any]:
    """Return the globals, closure variables and defaults that a function names."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    closure = {name: cell.cell_contents for name, cell in cells if is_filled(cell)}
    return named_globals(function) | closure | defaults_of(function)


def named_globals(function: Any) -> dict[str, Any]:
    names = function.__globals__
    return {name: names[name] for name in names_in(function.__code__) if name in names}


def defaults_of(function: Any) -> dict[str, Any]:
    code = function.__code__
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    return defaults | (function.__kwdefaults__ or {})


def names_in(code: CodeType) -> Iterator[str]:
    """Yield its global and attribute names, also in its comprehensions and inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def is_filled(cell: CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:  # not assigned yet
        return False
    return True
