"""Calls a stub's function whose body is `...`, by its annotations alone."""

import ast
from collections.abc import Sequence
from functools import partial
from inspect import Parameter, Signature

from shapesafe.static.hints.types import ANY, DIM, Hint, InstancePattern
from shapesafe.static.language.arguments import default_of
from shapesafe.static.language.contracts import annotations_of, new_bindings
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.operators import lower, operate
from shapesafe.static.objects.callables import Keywords
from shapesafe.static.objects.definitions import ClassValue, FunctionValue, Instance
from shapesafe.static.objects.heap import DIMS, MISSING, REST
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.stubs.apply import apply_signatures
from shapesafe.static.values import UNKNOWN, Value


def is_signature(function: FunctionValue) -> bool:
    if not function.home.module.is_stub or isinstance(function.node, ast.Lambda):
        return False
    match function.node.body[-1]:
        case ast.Expr(value=ast.Constant(value=value)):
            return value is ... or isinstance(value, str)
    return False


def call_signature(
    m: AbstractMachine, function: FunctionValue, args: Sequence[Value], kwargs: Keywords
) -> Value:
    signatures = [_signature(m, overload) for overload in (*function.overloads, function)]
    receiver = args[0] if args and function.home.is_class else None
    bindings = new_bindings(m, receiver, {})

    def make(hint: Hint, name: str) -> Value:
        if not (isinstance(hint, InstancePattern) and isinstance(hint.cls, ClassValue)):
            return UNKNOWN
        instance = Instance(m.store.clock, hint.cls)
        instance.slots[REST] = UNKNOWN
        return instance

    def apply(call: OperatorCall, given: Sequence[Value], options: Keywords) -> Value:
        return apply_signatures(call, signatures, given, options, bindings, make)

    result = operate(m, f"{function.home.module.name}.{function.name}", apply, args, kwargs)
    if function.name == "__init__" and isinstance(receiver, Instance):
        names = {p.name for s in signatures for p in s.parameters.values() if p.annotation is DIM}
        m.store.write(receiver, DIMS, tuple(p for p in bindings.axes.items() if p[0] in names))
        m.store.write(receiver, REST, UNKNOWN)
    return result


def _signature(m: AbstractMachine, function: FunctionValue) -> Signature:
    """With a hint for each annotation; for `*args` and `**kwargs`, that of the whole."""
    if function.signature is None:
        annotations, spec = annotations_of(m, function), function.node.args
        groups = (
            (Parameter.POSITIONAL_ONLY, spec.posonlyargs),
            (Parameter.POSITIONAL_OR_KEYWORD, spec.args),
            (Parameter.VAR_POSITIONAL, [spec.vararg] if spec.vararg else []),
            (Parameter.KEYWORD_ONLY, spec.kwonlyargs),
            (Parameter.VAR_KEYWORD, [spec.kwarg] if spec.kwarg else []),
        )
        hints, defaults = annotations.parameters, partial(_default, m, function)
        parameters = [
            Parameter(one.arg, kind, default=defaults(one.arg), annotation=hints.get(one.arg, ANY))
            for kind, group in groups
            for one in group
        ]
        function.signature = Signature(
            parameters, return_annotation=annotations.result, __validate_parameters__=False
        )
    return function.signature


def _default(m: AbstractMachine, function: FunctionValue, name: str) -> Value:
    default = default_of(m, function, name)
    return Parameter.empty if default is MISSING else lower(m, default)
