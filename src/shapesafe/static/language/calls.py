"""Calls of every kind of callable."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Final

from shapesafe.static.language.arguments import has_spread
from shapesafe.static.language.classes import instantiate
from shapesafe.static.language.functions import call_function
from shapesafe.static.language.signatures import call_signature, is_signature
from shapesafe.static.loader import DESCRIBED, UNREAD
from shapesafe.static.machine.forgetting import forget, forget_attributes, forget_effects
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.memo import remembered_call
from shapesafe.static.machine.natives import NATIVES, PROPERTIES, TAKES_SPREAD
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.callables import MORE, Bound, External, Keywords, Partial
from shapesafe.static.objects.definitions import (
    ClassValue,
    Context,
    FunctionValue,
    Instance,
    Module,
)
from shapesafe.static.objects.heap import MISSING, Conditional, ListValue
from shapesafe.static.rules import find_rule
from shapesafe.static.state.aliases import escape
from shapesafe.static.state.branching import each_option
from shapesafe.static.values import UNKNOWN, TensorValue, Value

_MAX_LAYERS: Final = 40
# Of the described and the unread packages, only these change the objects that they are given.
_CHANGES_ARGUMENTS: Final = (
    *("random.", "heapq.", "bisect.", "operator.", "numpy.random.", "builtins.", "accelerate."),
    *("torch.nn.utils.", "torch.ao.", "torch.quantization.", "torch.distributed.", "shapesafe."),
    *("lightning.", "pytorch_lightning.", "threading.", "torch.nn.SyncBatchNorm.", "types."),
    "omegaconf.",
    *("torch.utils.swap_tensors", "torch.nn.Module.", "unittest.mock.", "torch.func.replace_"),
)
_KEEPS_TENSOR_TYPES: Final = ("torch.distributed.", "torch.nn.utils.clip_", "random.", "numpy.")


def call(m: AbstractMachine, callee: Value, args: Sequence[Value], kwargs: Keywords) -> Value:
    if callee is UNKNOWN:
        return _call_unknown(m, "", args, kwargs)
    match callee:
        case Bound():
            return call(m, callee.function, (callee.receiver, *args), kwargs)
        case External():
            return _call_external(m, callee.name, args, kwargs)
        case FunctionValue():
            return _call_defined(m, callee, args, kwargs)
        case Instance():
            return _call_instance(m, callee, args, kwargs)
        case ClassValue():
            return instantiate(m, callee, args, kwargs)
        case Partial():
            return call(m, callee.function, (*callee.args, *args), _merged(callee.kwargs, kwargs))
        case Conditional():
            return each_option(m, callee, lambda option: call(m, option, args, kwargs))
        case Context() if len(args) == 1 and isinstance(function := args[0], FunctionValue):
            return replace(function, contexts=(callee, *function.contexts))
    return _call_unknown(m, "", args, kwargs)


def _call_defined(
    m: AbstractMachine, function: FunctionValue, args: Sequence[Value], kwargs: Keywords
) -> Value:
    if is_signature(function):
        return call_signature(m, function, args, kwargs)
    modes = m.modes
    if function.home.module.is_main and (modes.grad_enabled is False or modes.autocast):
        m.callers_modes[function.node] = modes.join(m.callers_modes.get(function.node, modes))
    if (
        TensorValue in map(type, args[:2])
        and function.closure.parent is None
        and not modes.is_quiet
    ):
        run = partial(call_function, m, function, args, kwargs)
        return remembered_call(m, function, args, kwargs, run)
    return call_function(m, function, args, kwargs)


def _merged(earlier: Keywords, later: Keywords) -> Keywords:
    return {**(dict.fromkeys(earlier, UNKNOWN) if MORE in later else earlier), **later}


def _call_unknown(m: AbstractMachine, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    """Forget what a call that is not followed may change: as a statement, tensors' types too."""
    m.possible_raises += 1
    is_for_effect = m.frame.node is m.frame.statement and not name.startswith(_KEEPS_TENSOR_TYPES)
    given = (*args, *kwargs.values())
    escape(m, *(value for value in given if isinstance(value, TensorValue) and value.is_parameter))
    forget(m, given, tensors=is_for_effect)
    for value in given[:1] if is_for_effect or name.startswith("unittest.mock.") else ():
        if isinstance(value, ClassValue | Module):  # as `monkeypatch.setattr` is given
            forget_attributes(m, value.scope if isinstance(value, Module) else value)
    return UNKNOWN


def _hand_over(m: AbstractMachine, values: Sequence[Value]) -> None:
    """Let arguments escape to a library that changes none itself, but may call or return them."""
    for value in values:
        if isinstance(value, FunctionValue | Bound | Partial):
            forget_effects(m, value)
    # An iterator such as `model.parameters()` is emptied once it is consumed.
    escape(m, *(value.items if isinstance(value, ListValue) else value for value in values))


def _call_external(m: AbstractMachine, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    if (function := NATIVES.get(name) or PROPERTIES.get(name)) is None:
        package = name.partition(".")[0]
        is_foreign = package not in DESCRIBED and package not in UNREAD
        if is_foreign or not find_rule(name):
            if is_foreign or name.startswith(_CHANGES_ARGUMENTS):
                return _call_unknown(m, name, args, kwargs)
            _hand_over(m, (*args, *kwargs.values()))
        return call_operator(m, name, args, kwargs)
    if function not in TAKES_SPREAD and (MORE in kwargs or has_spread(args)):
        return _call_unknown(m, name, args, kwargs)
    try:
        return function(m, *args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # from within the native, so a fault of ours
        return _call_unknown(m, name, args, kwargs)


def _call_instance(
    m: AbstractMachine, instance: Instance, args: Sequence[Value], kwargs: Keywords
) -> Value:
    owner = m.frame
    while owner.parent and not owner.module.is_checked:
        owner = owner.parent
    layers = owner.layers
    if instance.cls.find("__call__") is MISSING or len(layers) > _MAX_LAYERS:
        return _call_unknown(m, instance.cls.name, args, kwargs)
    owner.layers = (*layers, instance)
    try:
        return call(m, m.attribute(instance, "__call__"), args, kwargs)
    finally:
        owner.layers = layers
