"""Pairs a call's arguments with a function's parameters."""

import ast
from collections.abc import Hashable, Sequence
from typing import Final

from shapesafe.static.language.arithmetic import open_tuple
from shapesafe.static.language.truth import is_present
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import MORE, Keywords
from shapesafe.static.objects.definitions import FunctionValue
from shapesafe.static.objects.heap import MAX_ITEMS, MISSING, REST, Conditional, Spread
from shapesafe.static.state.branching import each_option
from shapesafe.static.state.frames import Raised
from shapesafe.static.state.join import summarise
from shapesafe.static.values import UNKNOWN, Axes, Many, Value

_SPREADS: Final = frozenset({Spread, Axes})


def has_spread(args: Sequence[Value]) -> bool:
    return not _SPREADS.isdisjoint(map(type, args))


def gather(m: AbstractMachine, args: Sequence[Value]) -> Value:
    """The tuple of these items, some of which may stand for any number."""
    if not has_spread(args):
        return Many() if tuple in map(type, args) and _is_huge(args) else tuple(args)
    if any(isinstance(arg, Spread) for arg in args):
        known = (arg.element if isinstance(arg, Spread) else arg for arg in args)
        return summarise(m, (UNKNOWN if isinstance(item, Axes) else item for item in known))
    return open_tuple(list(args))


def _is_huge(items: Sequence[Value]) -> bool:
    """Whether nested tuples hold too many items in all to be walked."""
    waiting, count = [items], 0
    while waiting and count <= MAX_ITEMS:
        count += len(waiting[-1])
        waiting += [item for item in waiting.pop() if isinstance(item, tuple)]
    return count > MAX_ITEMS


def bind_arguments(
    m: AbstractMachine, function: FunctionValue, args: Sequence[Value], kwargs: Keywords
) -> dict[Hashable, Value] | None:
    """Return the value of each parameter; None if Python would refuse the call."""
    spec = function.node.args
    positional = spec.posonlyargs + spec.args if spec.posonlyargs else spec.args
    is_open = has_spread(args)
    count = next(i for i, a in enumerate(args) if type(a) in _SPREADS) if is_open else len(args)
    bound: dict[Hashable, Value] = {
        p.arg: arg for p, arg in zip(positional, args[:count], strict=False)
    }
    if spec.vararg:
        spills = is_open and count < len(positional)
        bound[spec.vararg.arg] = gather(m, [Spread()] if spills else args[len(positional) :])
    elif count > len(positional):
        return None
    extra = dict(kwargs)
    more = extra.pop(MORE, MISSING) is not MISSING
    for parameter in positional[count:]:
        bound[parameter.arg] = _argument(m, function, parameter, extra, more or is_open)
    for parameter in spec.kwonlyargs:
        bound[parameter.arg] = _argument(m, function, parameter, extra, more)
    if spec.kwarg:
        bound[spec.kwarg.arg] = m.new_dict(extra | {REST: UNKNOWN} if more else extra)
    elif any(is_present(m, value) is True for value in extra.values()):
        return None
    return None if id(MISSING) in map(id, bound.values()) else bound


def _argument(
    m: AbstractMachine, function: FunctionValue, parameter: ast.arg, given: Keywords, hidden: bool
) -> Value:
    value = given.pop(parameter.arg, MISSING)
    if value is MISSING:
        return UNKNOWN if hidden else default_of(m, function, parameter.arg)
    if isinstance(value, Conditional) and is_present(m, value) is not True:
        fallback = UNKNOWN if hidden else default_of(m, function, parameter.arg)
        return each_option(m, value, lambda option: fallback if option is MISSING else option)
    return value


def default_nodes(spec: ast.arguments) -> dict[str, ast.expr]:
    positional = [*spec.posonlyargs, *spec.args]
    pairs = [
        *zip(positional[::-1], spec.defaults[::-1], strict=False),
        *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
    ]
    return {parameter.arg: node for parameter, node in pairs if node}


def default_of(m: AbstractMachine, function: FunctionValue, name: str) -> Value:
    """Return a parameter's default value, or MISSING."""
    default = function.defaults.get(name, MISSING)
    if not isinstance(default, ast.expr):
        return default
    frame = m.frame
    saved = frame.scope, frame.module, frame.node, frame.operands
    frame.scope, frame.module = function.home, function.home.module
    try:
        return m.evaluate(default)
    except Raised:
        return UNKNOWN
    finally:
        frame.scope, frame.module, frame.node, frame.operands = saved
