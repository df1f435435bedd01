"""What a function of the user's can reach without being given it."""

from contextlib import suppress
from typing import Any


def named_variables(function: Any) -> dict[str, Any]:
    """The globals, closure variables and defaults that a function names."""
    code, names = function.__code__, function.__globals__
    found = {name: names[name] for name in code.co_names if name in names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    positional = reversed(code.co_varnames[: code.co_argcount])
    found |= dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    return found | (function.__kwdefaults__ or {})
