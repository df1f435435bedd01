"""The types of the arguments and the result in each call of the user's functions."""

import ast
import copy
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CellType, FrameType, FunctionType
from typing import Any, Final

from torch import nn

from shapesafe.dryrun.script.recording.records import RESULT, Seen
from shapesafe.dryrun.script.recording.settings import sizes_of_callers
from shapesafe.dryrun.script.recording.values import is_walked, seen, tensor_type
from shapesafe.dryrun.script.tensors.session import ScriptSession

_MOST_SAMPLES: Final = 4
_MOST_SIGNATURES: Final = 20_000
_MOST_CALLS_WITHOUT_TENSORS: Final = 200


@dataclass(eq=False)
class Invocation:
    """A call that can be made again. Each tensor among its arguments is a `TensorType`."""

    function: FunctionType
    parameters: ast.arguments
    arguments: dict[str, Any]
    """Without the module that it is a method of."""
    module: nn.Module | None = None
    construction: "Invocation | None" = None
    """The call that built that module."""
    operators: int = 0

    def __call__(self, module: nn.Module | None, arguments: dict[str, Any]) -> Any:
        spec = self.parameters
        names = [one.arg for one in (*spec.posonlyargs, *spec.args)][module is not None :]
        positional = [*[module] * (module is not None), *(arguments[name] for name in names)]
        keywords = {one.arg: arguments[one.arg] for one in spec.kwonlyargs}
        positional += arguments[spec.vararg.arg] if spec.vararg else ()
        keywords |= arguments[spec.kwarg.arg] if spec.kwarg else {}
        return self.function(*positional, **keywords)


@dataclass(frozen=True)
class CallTypes:
    values: tuple[tuple[str, Seen], ...]
    numbers: tuple[tuple[str, int], ...]
    """The arguments that are whole numbers."""
    construction: Invocation | None


@dataclass(eq=False)
class Function:
    file: str
    line: int
    name: str
    parameters: ast.arguments
    signatures: dict[CallTypes, None] = field(default_factory=dict)
    samples: dict[object, Invocation] = field(default_factory=dict)
    """One call for each form of arguments."""
    sizes: dict[str, int] = field(default_factory=dict)
    calls_without_tensors: int = 0


class Calls:
    def __init__(self, session: ScriptSession) -> None:
        self._session = session
        self.functions: list[Function] = []
        self.diverted: list[tuple[Function, CallTypes]] | None = None
        """While it is a list, calls go there."""
        self._running: dict[int, tuple[CallTypes, Invocation | None]] = {}
        self._built: dict[int, tuple[weakref.ref[nn.Module], Invocation]] = {}
        self._last_built: dict[type, Invocation] = {}

    def add_function(self, file: str, node: ast.FunctionDef) -> int:
        self.functions.append(Function(file, node.lineno, node.name, node.args))
        return len(self.functions) - 1

    def enter(self, number: int) -> None:
        function, frame = self.functions[number], sys._getframe(1)
        if function.calls_without_tensors > _MOST_CALLS_WITHOUT_TENSORS:
            self._running.pop(id(frame), None)
            return
        spec, variables = function.parameters, frame.f_locals
        arguments = {name: variables[name] for name in _names(spec) if name in variables}
        first = next(iter(arguments), "")
        is_method = first == "self" and issubclass(type(arguments[first]), nn.Module)
        module = arguments.pop(first) if is_method else None
        made_up = self._session.made_up_sizes
        values = tuple((name, seen(value, made_up)) for name, value in arguments.items())
        numbers = tuple((name, value) for name, value in arguments.items() if type(value) is int)
        construction = (
            None if module is None else self._construction(module, function, frame, arguments)
        )
        sample = None
        if self.diverted is None and len(function.samples) < _MOST_SAMPLES:
            form = type(module), *(_form(value) for _, value in values)
            if form not in function.samples:
                kept = {name: _without_tensors(value) for name, value in arguments.items()}
                sample = Invocation(_function_of(frame), spec, kept, module, construction)
                sample.operators = -self._session.operators
                function.sizes = function.sizes or sizes_of_callers(frame)
        self._running[id(frame)] = CallTypes(values, numbers, construction), sample

    def leave(self, number: int, result: Any) -> Any:
        function = self.functions[number]
        if (running := self._running.pop(id(sys._getframe(1)), None)) is None:
            return result
        entered, sample = running
        values = (*entered.values, (RESULT, seen(result, self._session.made_up_sizes)))
        has_tensor = any(any(value.tensors()) for _, value in values)
        is_known = bool(function.samples) or function.name == "__init__"
        function.calls_without_tensors += not (has_tensor or is_known)
        signature = CallTypes(values, entered.numbers, entered.construction)
        if self.diverted is not None:
            self.diverted.append((function, signature))
        elif len(function.signatures) < _MOST_SIGNATURES:
            function.signatures[signature] = None
        if sample is not None and has_tensor:
            sample.operators += self._session.operators
            form = type(sample.module), *(_form(value) for _, value in entered.values)
            function.samples.setdefault(form, sample)
        return result

    def _construction(
        self, module: nn.Module, function: Function, frame: FrameType, arguments: dict[str, Any]
    ) -> Invocation | None:
        known, construction = self._built.get(id(module), (lambda: None, None))
        if known() is module:
            return construction
        if function.name != "__init__":  # It is a copy, or a library's constructor built it.
            return self._last_built.get(type(module))
        kept = {name: snapshot(value) for name, value in arguments.items()}
        construction = Invocation(_function_of(frame), function.parameters, kept)
        self._built[id(module)] = weakref.ref(module), construction
        if self.diverted is None:
            self._last_built[type(module)] = construction
        return construction


def snapshot(value: Any) -> Any:
    """A copy of a constructor's argument, which the constructor or the script may change."""
    if is_walked(value):
        return mapped(value, snapshot)
    with suppress(Exception):  # The user's class may not allow it.
        if hasattr(type(value), "__dataclass_fields__") or _is_namespace(value):
            return copy.copy(value)
    return value


def mapped(container: Any, function: Any) -> Any:
    if type(container) is dict:
        return {key: function(item) for key, item in container.items()}
    return type(container)(map(function, container))


def _is_namespace(value: object) -> bool:
    kind = type(value)
    is_active = callable(value) or hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")
    return not is_active and hasattr(value, "__dict__") and not hasattr(kind, "__del__")


def _without_tensors(value: Any) -> Any:
    """Holding the tensors would add to the run's memory."""
    if (tensor := tensor_type(value)) is not None:
        return tensor
    return mapped(value, _without_tensors) if is_walked(value) else value


def _form(value: Seen) -> object:
    return value.kind, len(value.shape), *dict.fromkeys(map(_form, value.items))


def _names(spec: ast.arguments) -> Iterator[str]:
    parameters = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return (parameter.arg for parameter in parameters if parameter)


def _function_of(frame: FrameType) -> FunctionType:
    """The running function, without its decorators."""
    code, variables = frame.f_code, frame.f_locals
    cells = (CellType(*[variables[n]] if n in variables else []) for n in code.co_freevars)
    return FunctionType(code, frame.f_globals, closure=tuple(cells))
