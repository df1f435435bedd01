"""The user's code that a call can run, and the names that it reads, judged from its bytecode."""

import dis
from collections.abc import Iterable, Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, Final

from shapesafe.dryrun.sites import Owner, owner_of

_CALLED_UNNAMED: Final = ("__init__", "__post_init__", "__call__", "forward")


def is_users(file: str | None) -> bool:
    return file is not None and owner_of(file) is Owner.USER


class Reach:
    def __init__(self, functions: Iterable[FunctionType], cls: type | None) -> None:
        self.names = dict.fromkeys(_CALLED_UNNAMED)
        """Of the attributes, globals and keys that it reads."""
        self._classes = dict.fromkeys(cls.__mro__ if cls else ())
        self._functions = dict.fromkeys(functions)
        known = 0
        while known < len(self._functions):
            known = len(self._functions)
            for function in self._functions:
                self.names |= _names_in(function.__code__)[0]
            self._functions |= dict.fromkeys(self._named_functions())

    def globals(self) -> Iterator[tuple[dict[str, Any], str]]:
        """Each with its module's variables, also those read as `config.WIDTH`."""
        waiting = [(f.__globals__, n) for f in self._functions for n in _names_in(f.__code__)[1]]
        met = set()
        for variables, name in waiting:
            if name in variables and (id(variables), name) not in met:
                met.add((id(variables), name))
                yield variables, name
                if type(value := variables[name]) is ModuleType and is_users(
                    vars(value).get("__file__")
                ):
                    waiting += [(vars(value), attribute) for attribute in self.names]

    def _named_functions(self) -> Iterator[FunctionType]:
        values = [variables[name] for variables, name in self.globals()]
        self._classes |= {
            base: None for v in values if issubclass(type(v), type) for base in v.__mro__
        }
        values += [vars(cls)[n] for cls in self._classes for n in self.names if n in vars(cls)]
        for value in values:
            function = value.fget if type(value) is property else value
            while type(function) in (FunctionType, staticmethod, classmethod):
                if isinstance(function, FunctionType) and is_users(function.__code__.co_filename):
                    yield function
                function = getattr(function, "__wrapped__", None)


@cache
def _names_in(code: CodeType) -> tuple[dict[str, None], dict[str, None]]:
    """All of them, and the globals."""
    keys = (one for one in code.co_consts if isinstance(one, str) and one.isidentifier())
    names = dict.fromkeys([*code.co_names, *keys])
    loaded = {one.argval: None for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL"}
    for inner in (_names_in(one) for one in code.co_consts if isinstance(one, CodeType)):
        names, loaded = names | inner[0], loaded | inner[1]
    return names, loaded
