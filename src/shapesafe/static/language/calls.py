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
from shapesafe.static.machine.interface import Machine
from shapesafe.static.machine.memo import remembered_method
from shapesafe.static.machine.natives import NATIVES, PROPERTIES, TAKES_SPREAD
from shapesafe.static.machine.operators import call_operator, note_lost_track
from shapesafe.static.objects.callables import MORE, Bound, External, Keywords, Partial
from shapesafe.static.objects.definitions import ClassValue, Context, Function, Instance, is_module
from shapesafe.static.objects.heap import MISSING, Conditional
from shapesafe.static.reporting.wording import subject_of
from shapesafe.static.rules import find_rule
from shapesafe.static.state.branching import each_option
from shapesafe.static.state.forgetting import forget
from shapesafe.static.values import UNKNOWN, TensorValue, Value

_MAX_LAYERS: Final = 40
# Of the described and the unread packages, only these change the objects that they are given.
_CHANGES_ARGUMENTS: Final = (
    *("random.", "heapq.", "bisect.", "operator.", "numpy.random.", "builtins.", "accelerate."),
    *("torch.nn.utils.", "torch.ao.", "torch.quantization.", "torch.distributed.", "shapesafe."),
    *("lightning.", "pytorch_lightning.", "threading.", "torch.nn.SyncBatchNorm.", "types."),
)


def call(m: Machine, callee: Value, args: Sequence[Value], kwargs: Keywords) -> Value:
    match callee:
        case Bound():
            return call(m, callee.function, (callee.receiver, *args), kwargs)
        case External():
            return _call_external(m, callee.name, args, kwargs)
        case Function():
            return _call_defined(m, callee, args, kwargs)
        case Instance():
            return _call_instance(m, callee, args, kwargs)
        case ClassValue():
            return instantiate(m, callee, args, kwargs)
        case Partial():
            return call(m, callee.function, (*callee.args, *args), _merged(callee.kwargs, kwargs))
        case Conditional():
            return each_option(m, callee, lambda option: call(m, option, args, kwargs))
        case Context() if len(args) == 1 and isinstance(function := args[0], Function):
            return replace(function, contexts=(callee, *function.contexts))
    return _call_unknown(m, subject_of(m.frame) if m.frame.module.is_main else "", args, kwargs)


def _call_defined(m: Machine, function: Function, args: Sequence[Value], kwargs: Keywords) -> Value:
    if is_signature(function):
        return call_signature(m, function, args, kwargs)
    takes_tensor = len(args) > 1 and type(args[1]) is TensorValue and is_module(args[0])
    if takes_tensor and function.closure.parent is None and not m.modes.is_quiet:
        run = partial(call_function, m, function, args, kwargs)
        return remembered_method(m, function, args, kwargs, run)
    return call_function(m, function, args, kwargs)


def _merged(earlier: Keywords, later: Keywords) -> Keywords:
    return {**(dict.fromkeys(earlier, UNKNOWN) if MORE in later else earlier), **later}


def _call_unknown(m: Machine, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    note_lost_track(m, name, args)
    forget(m, (*args, *kwargs.values()))
    return UNKNOWN


def _call_external(m: Machine, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    if (function := NATIVES.get(name) or PROPERTIES.get(name)) is None:
        package = name.partition(".")[0]
        is_foreign = package not in DESCRIBED and package not in UNREAD
        if is_foreign or (name.startswith(_CHANGES_ARGUMENTS) and not find_rule(name)):
            return _call_unknown(m, name, args, kwargs)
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
    m: Machine, instance: Instance, args: Sequence[Value], kwargs: Keywords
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
