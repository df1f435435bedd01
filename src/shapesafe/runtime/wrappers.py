"""The function that stands in for a checked one.

It starts as a stub. The first call reads the annotations, when all their names exist, and swaps
the stub's code for generated code, so that later calls pass through one frame only.
"""

import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from torch.compiler import is_dynamo_compiling

from shapesafe.runtime.call_source import (
    GLOBALS,
    STATE,
    call_source,
    compile_function,
    is_bare,
    parameters_of,
)
from shapesafe.runtime.contract import Contract, LazyContract
from shapesafe.spec.errors import AnnotationError
from shapesafe.torch_compat.tracing import run_while_tracing

# The wrapper has the function's own globals, where TorchScript and `torch.library` look names
# up. All that is ours comes through its one free variable.
_WHEN_TRACED = f"if {STATE}.is_tracing(): return {STATE}.call_traced({STATE}.key, {{}})"
_STUB = ["def stub({0}):", _WHEN_TRACED.format("{1}"), f"return {STATE}.prepare_eager()({{1}})"]
_swapping = threading.Lock()


class _State:
    """What one wrapper has built so far."""

    def __init__(self, function: Callable[..., Any], contract: LazyContract, key: str) -> None:
        self.key = key
        self.function = function
        self.contract = contract
        self.wrapper: Callable[[], FunctionType | None] = lambda: None
        self.eager: FunctionType | None = None
        self.traced: Any = None
        self.is_swapped = False
        # An unpickled copy has its original's key, and so keeps that alive.
        known = _states.setdefault(key, self)
        self._original = None if known is self else known

    def __reduce__(self) -> tuple[object, ...]:
        """For cloudpickle, with which joblib, Ray and submitit send a script's functions."""
        return _State, (self.function, self.contract, self.key), {"is_swapped": self.is_swapped}

    def prepare_eager(self) -> Callable[..., Any]:
        wrapper = self.wrapper()
        if wrapper is None or (self.traced is not None and not self.is_swapped):
            # Compiled code is guarded on the stub, so changing it would cost a recompilation.
            self.eager = self.eager or _generate(self.function, self.contract(), traced=False)
            return self.eager
        header, passed, body, constants = call_source(self.function, self.contract(), traced=False)
        unpack = f"[{', '.join(constants)}] = {STATE}.constants"
        code = _own_code([header, _WHEN_TRACED.format(passed), unpack, *body], self.function)
        with _swapping:
            if not self.is_swapped:
                self.is_swapped = True
                [cell] = wrapper.__closure__ or ()
                cell.cell_contents.constants = tuple(constants.values())
                wrapper.__code__ = code
        return wrapper


_states: weakref.WeakValueDictionary[str, _State] = weakref.WeakValueDictionary()
_traced = ModuleType("traced")  # each state's `traced` by its key, where Dynamo can find it


def _namespace(state: _State) -> ModuleType:
    """The wrapper's free variable. It is a module for the sake of Dynamo.

    In a method of an object that was made inside compiled code, Dynamo cannot look at a free
    variable that is an instance of an ordinary class.
    """
    namespace = ModuleType("shapesafe_wrapper")
    vars(namespace).update(
        key=state.key,
        is_tracing=is_dynamo_compiling,
        call_traced=_call_traced,
        prepare_eager=state.prepare_eager,
    )
    return namespace


def _call_traced(key: str, /, *args: Any, **kwargs: Any) -> Any:
    problem = _prepare_traced(key)
    if problem:
        raise AnnotationError(problem)
    return getattr(_traced, key)(*args, **kwargs)


@run_while_tracing  # Dynamo cannot trace `exec`, and passes only constants to such a function
def _prepare_traced(key: str) -> str:
    state = _states[key]
    if state.traced is None:
        try:
            state.traced = _generate(state.function, state.contract().for_tracing(), traced=True)
        except AnnotationError as error:
            return str(error)
        setattr(_traced, key, state.traced)
        weakref.finalize(state, vars(_traced).pop, key, None)
    return ""


def wrap(function: Callable[..., Any], contract: LazyContract) -> Callable[..., Any]:
    """A wrapper that checks each call against the contract."""
    state = _State(function, contract, f"_{os.urandom(16).hex()}")
    names = inspect.unwrap(function).__globals__
    # It has real parameters: a `__signature__` would outlive a later `functools.wraps`.
    declared, passed = parameters_of(function)
    code = _own_code([line.format(declared, passed) for line in _STUB], function)
    wrapper = FunctionType(code, names, closure=(CellType(_namespace(state)),))
    _copy_defaults(function, wrapper)
    state.wrapper = weakref.ref(wrapper)  # a cycle would keep a closure's tensors alive
    return functools.update_wrapper(wrapper, function)


def _own_code(lines: list[str], function: Callable[..., Any]) -> CodeType:
    """A copy for one function: Dynamo counts recompilations by code object."""
    name = getattr(function, "__name__", "function")
    qualname = getattr(function, "__qualname__", name)
    file = f"<shapesafe check of {qualname} in {inspect.unwrap(function).__code__.co_filename}>"
    return compile_function(*lines).replace(co_name=name, co_qualname=qualname, co_filename=file)


def _generate(function: Callable[..., Any], contract: Contract, traced: bool) -> FunctionType:
    """The checked call as a function of its own."""
    header, _, body, constants = call_source(function, contract, traced)
    generated = FunctionType(_own_code([header, *body], function), GLOBALS | constants)
    _copy_defaults(function, generated)
    return generated


def _copy_defaults(function: Callable[..., Any], to: FunctionType) -> None:
    if is_bare(function):
        to.__defaults__, to.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
