"""The function that stands in for a checked one.

It starts as a stub. The first call reads the annotations, when all their names exist, and swaps
the stub's code for generated code, so that later calls pass through one frame only.
"""

import builtins
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

from torch.compiler import is_dynamo_compiling

from shapesafe.runtime.blame import hide_our_frames
from shapesafe.runtime.codegen import PREFIX, Checks, NotStraight
from shapesafe.runtime.contract import Contract
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.runtime.hints import Unchecked
from shapesafe.runtime.torch_internals import run_while_tracing
from shapesafe.spec.errors import AnnotationError

_STUB = f"""\
def stub(*args, **kwargs):
    if {PREFIX}tracing():
        return {PREFIX}state.call_traced(*args, **kwargs)
    return {PREFIX}state.prepare_eager()(*args, **kwargs)
"""
_GLOBALS: dict[str, Any] = {"__builtins__": vars(builtins), "__tracebackhide__": True}
_swapping = threading.Lock()


class _State:
    """What one wrapper has built so far."""

    def __init__(self, function: Callable[..., Any], read: Callable[[], Contract]) -> None:
        self.function = function
        self.contract = functools.cache(read)
        self.wrapper: Callable[[], FunctionType | None] = lambda: None
        self.eager: FunctionType | None = None
        self.traced: Any = None
        self.is_stub = True

    def prepare_eager(self) -> Callable[..., Any]:
        wrapper = self.wrapper()
        if wrapper is None or (self.traced is not None and self.is_stub):
            # Compiled code is guarded on the stub, so changing it would cost a recompilation.
            self.eager = self.eager or _generate(self.function, self.contract(), traced=False)
            return self.eager
        generated = _generate(self.function, self.contract(), traced=False, swapped_in=True)
        with _swapping:
            if self.is_stub:
                self.is_stub = False
                wrapper.__globals__.update(generated.__globals__)
                wrapper.__defaults__ = generated.__defaults__
                wrapper.__kwdefaults__ = generated.__kwdefaults__
                wrapper.__code__ = generated.__code__
        return wrapper

    def call_traced(self, /, *args: Any, **kwargs: Any) -> Any:
        problem = _prepare_traced(id(self))
        if problem:
            raise AnnotationError(problem)
        return self.traced(*args, **kwargs)


_states: weakref.WeakValueDictionary[int, _State] = weakref.WeakValueDictionary()


@run_while_tracing  # Dynamo cannot trace `exec`, and passes only constants to such a function
def _prepare_traced(key: int) -> str:
    state = _states[key]
    try:
        state.traced = state.traced or _generate(state.function, state.contract(), traced=True)
    except AnnotationError as error:
        return str(error)
    return ""


def wrap(function: Callable[..., Any], read: Callable[[], Contract]) -> Callable[..., Any]:
    """A wrapper that checks each call against the contract that `read` gives."""
    state = _State(function, read)
    _states[id(state)] = state
    names = {f"{PREFIX}state": state, f"{PREFIX}tracing": is_dynamo_compiling}
    wrapper = FunctionType(_own_code(_STUB, function), {**_GLOBALS, **names})
    state.wrapper = weakref.ref(wrapper)  # a cycle would keep a closure's tensors alive
    return functools.update_wrapper(wrapper, function)


@functools.lru_cache(maxsize=1024)
def _compile(source: str) -> CodeType:
    module = compile(source, "<shapesafe>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


def _own_code(source: str, function: Callable[..., Any]) -> CodeType:
    """A copy for one function: Dynamo counts recompilations by code object."""
    name = getattr(function, "__name__", "function")
    qualname = getattr(function, "__qualname__", name)
    file = f"<shapesafe check of {qualname} in {inspect.unwrap(function).__code__.co_filename}>"
    return _compile(source).replace(co_name=name, co_qualname=qualname, co_filename=file)


def _generate(
    function: Callable[..., Any], contract: Contract, traced: bool, swapped_in: bool = False
) -> FunctionType:
    constants = dict(_GLOBALS)
    checks = Checks(contract, constants, traced)
    names = list(contract.signature.parameters)
    if _is_bare(function):
        header, passed = _spell_parameters(contract.signature)
        lines = []
    else:  # another decorator may change the arguments, so they go through as they came
        header = passed = f"*{PREFIX}args, **{PREFIX}kwargs"
        lines = [
            f"try: [{', '.join(names)}] = {checks.name(binder(contract))}({passed}).values()",
            f"except {checks.name(TypeError)}: return {checks.name(function)}({passed})",
        ]
    if swapped_in:
        lines.insert(0, f"if {PREFIX}tracing(): return {PREFIX}state.call_traced({passed})")
    lines += _body(checks, f"{checks.name(function)}({passed})", _spell_dict({n: n for n in names}))
    source = "\n    ".join([f"def checked({header}):", *lines])
    generated = FunctionType(_own_code(source, function), constants)
    if _is_bare(function):
        generated.__defaults__ = function.__defaults__
        generated.__kwdefaults__ = function.__kwdefaults__
    return generated


def _body(checks: Checks, call: str, arguments: str) -> list[str]:
    contract, result = checks.contract, f"{PREFIX}result"

    def blaming(line: str) -> list[str]:
        if checks.traced:
            return [line]
        # A bare `raise` adds no frame, so none of ours is left in the traceback.
        handler = f"except {checks.name(TensorTypeError)} as {PREFIX}error:"
        return [f"try: {line}", f"{handler} {checks.name(hide_our_frames)}({PREFIX}error); raise"]

    by_matching = [
        *blaming(f"{PREFIX}bindings = {checks.name(contract)}.check_arguments({arguments})"),
        f"{result} = {call}",
        *blaming(f"return {checks.name(contract)}.check_result({result}, {PREFIX}bindings)"),
    ]
    try:
        before, after = checks.for_arguments(), checks.for_result(result)
    except NotStraight:
        return by_matching
    failure = f"except {checks.name(Exception)}: pass"
    recheck = f"{checks.name(_recheck_result)}({checks.name(contract)}, {result}, {arguments}, "
    finish = [f"return {call}"]
    if not isinstance(contract.result, Unchecked):
        bound = _spell_dict(checks.bound_by_arguments)
        finish = [f"{result} = {call}", "try:", *_indent([*after, f"return {result}"]), failure]
        finish += blaming(f"return {recheck}{bound})")
    return [
        *checks.preamble(),
        *["try:", *_indent(before), failure, "else:", *_indent(finish)],
        *by_matching,
    ]


def _recheck_result(
    contract: Contract, result: Any, arguments: Mapping[str, Any], bound: Mapping[str, Any]
) -> Any:
    bindings, _ = contract.match_arguments(arguments)
    # The call may have changed its arguments in place; `bound` is from before.
    bindings.values = {}
    for key, value in bound.items():
        if value is not None:
            origin = bindings.origins.get(key, "an earlier value")
            bindings.bind(key, tuple(value) if isinstance(value, list) else value, origin)
    return contract.check_result(result, bindings)


def binder(contract: Contract) -> Callable[..., dict[str, Any]]:
    """A quick `Signature.bind`: a function with these parameters that returns them by name."""
    parameters = contract.signature.parameters
    header, _ = _spell_parameters(contract.signature)
    source = f"def bind({header}): return {_spell_dict({name: name for name in parameters})}"
    bind = FunctionType(_compile(source), dict(_GLOBALS))
    optional = [p for p in parameters.values() if p.default is not p.empty]
    bind.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
    bind.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    return bind


def _is_bare(function: object) -> bool:
    has_other_signature = hasattr(function, "__wrapped__") or hasattr(function, "__signature__")
    return isinstance(function, FunctionType) and not has_other_signature


def _spell_parameters(signature: inspect.Signature) -> tuple[str, str]:
    """The parameters as a `def` declares them, without defaults, and as a call passes them on."""
    bare = [p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values()]
    passed = [f"{p.name}={p.name}" if p.kind is p.KEYWORD_ONLY else str(p) for p in bare]
    return str(inspect.Signature(bare))[1:-1], ", ".join(passed)


def _spell_dict(variables: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key!r}: {variable}" for key, variable in variables.items()) + "}"


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
