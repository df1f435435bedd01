"""The source of a whole checked call: comparisons, the call, and what follows a failed one."""

import builtins
import functools
import inspect
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

from shapesafe.runtime.blame import hide_our_frames
from shapesafe.runtime.codegen import PREFIX, Checks, NotStraight
from shapesafe.runtime.contract import Contract
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.runtime.hints import Unchecked
from shapesafe.runtime.scopes import signature_of

STATE = f"{PREFIX}state"
"""The one free variable that a generated function may have."""
GLOBALS: dict[str, Any] = {"__builtins__": vars(builtins)}
_HIDE = "__tracebackhide__ = True"  # from pytest


@functools.lru_cache(maxsize=1024)
def compile_function(header: str, *body: str) -> CodeType:
    lines = [f"def outer({STATE}):", *_indent([header, *_indent([_HIDE, *body])])]
    code = compile("\n".join(lines), "<shapesafe>", "exec")
    for _ in range(2):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return code


def call_source(
    function: Callable[..., Any], contract: Contract, traced: bool
) -> tuple[str, str, list[str], dict[str, Any]]:
    """The `def` line, its arguments as passed on, the body, and the objects that it names."""
    checks = Checks(contract, traced)
    names = list(contract.signature.parameters)
    declared, passed = parameters_of(function)
    body = []
    if not is_bare(function):
        body = [
            f"try: [{', '.join(names)}] = {checks.name(binder(contract))}({passed}).values()",
            f"except {checks.name(TypeError)}: return {checks.name(function)}({passed})",
        ]
    body += _body(checks, f"{checks.name(function)}({passed})", _spell_dict({n: n for n in names}))
    return f"def checked({declared}):", passed, body, checks.constants


def parameters_of(function: Callable[..., Any]) -> tuple[str, str]:
    """Those of the function's wrapper, as its `def` declares them and as it passes them on."""
    if is_bare(function):
        return _spell_parameters(signature_of(function))
    # Another decorator may change the arguments, so they go through as they came.
    return (f"*{PREFIX}args, **{PREFIX}kwargs",) * 2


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
    body = f"return {_spell_dict({name: name for name in parameters})}"
    bind = FunctionType(compile_function(f"def bind({header}):", body), dict(GLOBALS))
    optional = [p for p in parameters.values() if p.default is not p.empty]
    bind.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
    bind.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    return bind


def is_bare(function: object) -> bool:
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
