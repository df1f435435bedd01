"""Hands values to a rule or a stub's signature, and takes the result back."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Final

from shapesafe.spec.conditions import Comparison, Junction
from shapesafe.spec.sizes import Polynomial
from shapesafe.static.machine.axis_order import check_axis_order
from shapesafe.static.machine.in_place import after_operator
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.memo import remembered
from shapesafe.static.machine.memory_order import follow_order
from shapesafe.static.machine.positions import follow_positions
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.callables import MORE, External, Keywords
from shapesafe.static.objects.definitions import DictValue, Instance
from shapesafe.static.objects.heap import LOWERED, REST, Conditional, ListValue, Ratio, Spread
from shapesafe.static.objects.truths import Flag
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.rules import find_rule
from shapesafe.static.rules.call import Failed, OperatorCall, apply_rule
from shapesafe.static.rules.factories import LEGACY_TYPES
from shapesafe.static.state.branching import each_option
from shapesafe.static.values import (
    SOME_BOOL,
    SOME_FLOAT,
    UNKNOWN,
    Axes,
    DeviceValue,
    DType,
    Many,
    OpenShape,
    TensorValue,
    TorchSize,
    Value,
)

Operation = Callable[[OperatorCall, Sequence[Value], Keywords], Value]

_MAX_DEPTH: Final = 8
_MAX_CHOICES: Final = 3
_LOSSES: Final = ("_loss", "cross_entropy", "cross_entropy_with_logits", "kl_div")
_AS_THEY_ARE: Final = frozenset({int, float, str, bool, type(None), Polynomial, DType, DeviceValue})
_PYTHON_TYPES: Final = {f"builtins.{kind.__name__}": kind for kind in (bool, int, float, complex)}


def lower(m: AbstractMachine, value: Value, depth: int = 0) -> Value:
    """The value as a rule sees it."""
    if type(value) in _AS_THEY_ARE:
        return value
    value = m.settle(value)
    if type(value) is TensorValue:
        return value
    if depth > _MAX_DEPTH:
        return UNKNOWN
    match value:
        case tuple():
            kind = TorchSize if type(value) is TorchSize else tuple
            return kind([lower(m, item, depth + 1) for item in value])
        case ListValue(items=tuple() as items):
            return [lower(m, item, depth + 1) for item in items]
        case slice():
            return slice(
                *(lower(m, part, depth + 1) for part in (value.start, value.stop, value.step))
            )
        case DictValue() if REST not in value.slots:
            return {key: lower(m, item, depth + 1) for key, item in value.slots.items()}
        case Instance() if LOWERED in value.slots:
            return value.slots[LOWERED]
        case Instance() if value.cls.record == "namedtuple":
            return tuple(
                lower(m, value.slots.get(f.name, UNKNOWN), depth + 1) for f in value.cls.fields
            )
        case Instance() if value.cls.record == "enum":
            return (
                value.slots["value"]
                if value.cls.ancestry & {"builtins.str", "builtins.int"}
                else value
            )
        case Flag() | Comparison() | Junction():
            verdict = m.path.decide(value)
            return SOME_BOOL if verdict is None else verdict
        case Ratio():
            return SOME_FLOAT
        case Spread():
            return Axes()
        case External() if legacy := LEGACY_TYPES.get(value.name.removeprefix("torch.")):
            return legacy
        case External():
            return _PYTHON_TYPES.get(value.name, value if value.definite else UNKNOWN)
        case ListValue() | DictValue() | Many() | Conditional():
            return UNKNOWN
    return value


def lift(m: AbstractMachine, value: Value) -> Value:
    """The inverse of `lower`."""
    if isinstance(value, list):
        return m.new_list(tuple(lift(m, item) for item in value))
    if isinstance(value, dict):
        return m.new_dict({key: lift(m, item) for key, item in value.items()})
    if type(value) is tuple:
        return tuple(lift(m, item) for item in value)
    return value


def call_operator(m: AbstractMachine, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    """Apply the rule of this dotted name, if there is one."""
    if kwargs and "out" in kwargs:
        _forget_shapes(m, lower(m, kwargs["out"]))
    rule = find_rule(name)
    if rule is None:
        m.possible_raises += 1
        return UNKNOWN
    return operate(m, name, lambda call, a, k: apply_rule(rule, call, a, k), args, kwargs)


def _forget_shapes(m: AbstractMachine, outputs: Value) -> None:
    """An operator resizes what it is given as `out=`."""
    for tensor in outputs if isinstance(outputs, tuple | list) else (outputs,):
        if isinstance(tensor, TensorValue):
            m.replace_tensor(tensor, replace(tensor, shape=OpenShape.unknown()))


def operate(
    m: AbstractMachine, name: str, operation: Operation, args: Sequence[Value], kwargs: Keywords
) -> Value:
    if MORE in kwargs:
        return UNKNOWN
    if Conditional in map(type, args) or Conditional in map(type, kwargs.values()):
        return _for_each_choice(m, name, operation, args, kwargs)
    m.operations += 1
    if name.endswith(_LOSSES) and m.modes.grad_enabled:
        m.log.has_loss = True
    m.fuel -= 2 * len(m.path.facts.assumed)  # each fact makes every proof dearer
    given = [lower(m, arg) for arg in args]
    options = {key: lower(m, value) for key, value in kwargs.items()}
    try:
        compute = partial(operation, CallSite(m, name, given), given, options)
        is_pure = name.startswith("torch.")
        result = remembered(m, name, given, options, compute) if is_pure else compute()
    except Failed:
        return UNKNOWN
    if result is UNKNOWN:
        m.possible_raises += 1
    result = after_operator(m, name, given, options, result)
    if isinstance(result, TensorValue):
        if name.endswith((".view", ".reshape")) and given:
            check_axis_order(m, name, given[0], result)
        if "memory_format" not in options:
            follow_order(m, name, given, result)
        result = _placed_by_variable(m, result, [*given[1:2], options.get("device")])
        if not options.keys() & {"start", "end", "step"}:
            follow_positions(m, name, given, result)
        return result
    return lift(m, result)


def _for_each_choice(
    m: AbstractMachine, name: str, operation: Operation, args: Sequence[Value], kwargs: Keywords
) -> Value:
    values = [m.settle(value) for value in (*args, *kwargs.values())]
    choices = [value for value in values if isinstance(value, Conditional)]

    def go_on(old: Value, new: Value) -> Value:
        picked = [new if value is old else value for value in values]
        options = dict(zip(kwargs, picked[len(args) :], strict=True))
        return operate(m, name, operation, picked[: len(args)], options)

    if not choices or sum(choice.depth for choice in choices) > _MAX_CHOICES:
        values = [UNKNOWN if isinstance(value, Conditional) else value for value in values]
        return go_on(UNKNOWN, UNKNOWN)
    return each_option(m, choices[0], lambda option: go_on(choices[0], option))


def _placed_by_variable(
    m: AbstractMachine, tensor: TensorValue, targets: list[Value]
) -> TensorValue:
    """`device=device` puts a tensor where the program is set to run, even if that is the CPU."""
    device = tensor.device
    if device is None or device.kind != "cpu" or device.movable:
        return tensor
    if not any(target == "cpu" or isinstance(target, DeviceValue) for target in targets):
        return tensor
    if isinstance(node := m.frame.node, ast.Call):
        given = (*node.args, *(keyword.value for keyword in node.keywords))
        parts = (part for argument in given for part in nodes_in(argument))
        if any(isinstance(part, ast.Constant) and part.value == "cpu" for part in parts):
            return tensor
    return replace(tensor, device=replace(device, movable=True))
