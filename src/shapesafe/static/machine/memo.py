"""Remembers results, as a model applies the same operators and blocks to the same types again."""

from collections.abc import Callable, Hashable, Sequence
from typing import Final

from shapesafe.spec.sizes import Polynomial, is_opaque
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import External, Keywords
from shapesafe.static.objects.definitions import ClassValue, FunctionValue, Instance
from shapesafe.static.state.aliases import aliases_of
from shapesafe.static.state.paths import PathCondition
from shapesafe.static.values import DeviceValue, DType, Scalar, TensorValue, Value

_PLAIN: Final = frozenset(
    {int, str, type(None), type(...), Polynomial, DType, DeviceValue, Scalar, External, ClassValue}
)
_MAX_DEPTH: Final = 8


class _Unsuitable(Exception):
    pass


def remembered(
    m: AbstractMachine,
    name: Hashable,
    args: Sequence[Value],
    kwargs: Keywords,
    compute: Callable[[], Value],
) -> Value:
    """The result of `compute`, which is kept if it is a new tensor and nothing else happened."""
    try:
        forms = tuple([_form(m, value, 0) for value in (*args, *kwargs.values())])
    except _Unsuitable:
        return compute()
    key = (name, m.path.facts, id(m.modes), forms, *kwargs)
    if (known := m.memo.get(key)) is not None:
        m.operations += 1
        for index, operator in known[2]:
            if isinstance(tensor := m.settle(args[index]), TensorValue):
                m.log.saved[tensor] = operator, m.path
        return _copy(known[0])
    before, saved = _traces(m), [_saved(m, arg) for arg in args]
    result = compute()
    if isinstance(result, TensorValue) and result.sizes is not None and _traces(m) == before:
        is_plain = result.remark is None and not any(map(is_opaque, result.sizes))
        if is_plain and _is_new(result, args):
            now = (_saved(m, arg) for arg in args)
            kept = [(at, new[0]) for at, new in enumerate(now) if new and new is not saved[at]]
            m.memo[key] = (_copy(result), m.modes, kept)  # keeps the modes, and so their id, alive
    return result


def _is_new(result: TensorValue, args: Sequence[Value]) -> bool:
    """Whether it is sure to be neither an argument nor a parameter."""
    given = {arg.first_form or arg for arg in args if type(arg) is TensorValue}
    possible = (result.first_form or result, *(aliases_of(result) if result.aliases else ()))
    return not any(one in given or one.is_parameter for one in possible)


def _saved(m: AbstractMachine, value: Value) -> tuple[str, PathCondition] | None:
    return m.log.saved.get(value) if type(value) is TensorValue else None


def remembered_call(
    m: AbstractMachine,
    function: FunctionValue,
    args: Sequence[Value],
    kwargs: Keywords,
    run: Callable[[], Value],
) -> Value:
    """Likewise for a function, or for a method on any instance that is built in the same way."""
    mode = m.reporter.run
    name = (
        function,
        m.reporter,
        mode.premise,
        mode.is_modular,
        m.log.is_script,
        tuple(m.path.flags.items()),
    )
    mark = m.store.mark()

    def compute() -> Value:
        result = run()
        m.reporter.attempts += bool(m.store.overwritten(mark)) or m.fuel <= 0
        return result

    return remembered(m, name, args, kwargs, compute)


def _traces(m: AbstractMachine) -> tuple[object, ...]:
    """Changes if a computation did, or depended on, anything beyond its arguments."""
    log = m.log
    counts = m.reporter.attempts, m.possible_raises, m.instances_made, m.variable_reads
    return (id(m.path.facts), id(m.modes), *counts, len(log.splits), len(log.assumptions))


def _copy(tensor: TensorValue) -> TensorValue:
    duplicate = TensorValue(
        tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad, tensor.layout
    )
    duplicate.saved_by, duplicate.order, duplicate.counts_to = (
        tensor.saved_by,
        tensor.order,
        tensor.counts_to,
    )
    return duplicate


def _form(m: AbstractMachine, value: Value, depth: int) -> Hashable:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is bool or kind is float:
        return (kind, value)
    if kind is TensorValue and isinstance(tensor := m.settle(value), TensorValue):
        parts = tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad, tensor.layout
        if tensor.remark is None:
            return (*parts, tensor.is_parameter, tensor.saved_by, tensor.order, tensor.counts_to)
    elif depth < _MAX_DEPTH:
        if isinstance(value, Instance):
            return (
                value.cls,
                *value.slots,
                *[_form(m, v, depth + 1) for v in value.slots.values()],
            )
        if isinstance(value, tuple | list) and Instance not in map(type, value):
            return (kind, *[_form(m, item, depth + 1) for item in value])
        if isinstance(value, slice):
            return (":", _form(m, (value.start, value.stop, value.step), depth + 1))
    raise _Unsuitable
