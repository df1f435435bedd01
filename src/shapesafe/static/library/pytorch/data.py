"""The batches of a `DataLoader`. The classes of `torch.utils.data` are in its stub."""

from typing import Final

from shapesafe.spec.sizes import Size, is_opaque, opaque
from shapesafe.static.language.kinds import type_name
from shapesafe.static.library.numpy.arrays import FLOAT64
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.definitions import DictValue, Instance, array_type
from shapesafe.static.objects.heap import Conditional, ListValue
from shapesafe.static.rules.arguments import parts_of
from shapesafe.static.state.branching import each_option
from shapesafe.static.state.join import elements, summarise
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import (
    BOOL,
    INT64,
    UNKNOWN,
    Many,
    TensorValue,
    Value,
    is_size,
    shape_of,
)

_MAX_NESTING: Final = 6
_KINDS: Final = {"builtins.bool": BOOL, "builtins.int": INT64, "builtins.float": FLOAT64}


@native("torch._shapesafe", "batches")
def batches(
    m: AbstractMachine,
    sample: Value,
    count: Value,
    size: Value,
    drop_last: Value,
    collate_fn: Value,
) -> Value:
    """What a loader gives, of `count` samples like this one in batches of `size`."""

    def batch(length: Size) -> Value:
        return m.call(collate_fn, (m.new_list(Many(sample, length)),), {})

    drops = m.path.decide(m.truth(drop_last))
    if not is_size(size) or size == 0 or (is_opaque(size) and not drops):
        return Many(batch(opaque(1)))
    if type(count) is int and type(size) is int and drops is not None:
        whole, left = count // size, 0 if drops else count % size
        if whole + bool(left) <= 2:
            return tuple(map(batch, [size] * whole + [left] * bool(left)))
        turns = batch(size), batch(size), batch(left) if left else None
        return Many(batch(opaque(1) if left else size), whole + bool(left), turns)
    if drops:
        return Many(batch(size), None, (batch(size), batch(size), None))
    if not m.scenario.assume(f"a full batch of {size}"):
        return Many(batch(opaque(1)))
    return Many(batch(opaque(1)), None, (batch(size), batch(size), None))


@native("torch.utils.data", "default_collate")
def default_collate(m: AbstractMachine, batch: Value) -> Value:
    items = m.iterate(batch)
    length = len(items) if isinstance(items, tuple) else items.length or opaque(1)
    return _collated(
        m, element_of(summarise(m, items) if isinstance(items, tuple) else items), length, 0
    )


def _collated(m: AbstractMachine, sample: Value, length: Size, depth: int) -> Value:
    def inner(part: Value) -> Value:
        return _collated(m, part, length, depth + 1) if depth < _MAX_NESTING else UNKNOWN

    sample = m.settle(sample)
    if isinstance(tensor := array_type(sample) or sample, TensorValue):
        shape = shape_of([length, *parts_of(tensor.shape)])
        return TensorValue(shape, tensor.dtype, tensor.device, tensor.requires_grad, tensor.layout)
    if dtype := _KINDS.get(type_name(sample) or ""):
        return TensorValue((length,), dtype, m.modes.default_device, False)
    match sample:
        case (tuple() as items) | ListValue(items=tuple() as items):
            return m.new_list(tuple(map(inner, items)))
        case DictValue():
            return m.new_dict({key: inner(part) for key, part in sample.slots.items()})
        case Instance() if sample.cls.record == "namedtuple":
            return m.call(sample.cls, [*map(inner, elements(m.iterate(sample)))], {})
        case Conditional():
            return each_option(m, sample, inner)
    return UNKNOWN


@native("torch._shapesafe", "some_count")
def some_count(m: AbstractMachine, least: int = 0) -> Value:
    """An int of which only a lower bound is known, such as a label or an image's width."""
    return opaque(least)
