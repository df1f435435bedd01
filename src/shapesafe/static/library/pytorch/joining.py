"""`torch.stack` and `torch.cat` of a list that a loop of unknown length has filled."""

from dataclasses import replace

from shapesafe.spec.sizes import is_opaque, opaque
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.heap import ListValue
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import UNKNOWN, Many, TensorValue, Value


def _join(
    m: AbstractMachine, name: str, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> Value:
    """Join one item by itself, and multiply that axis by the number of items."""
    items = args[0].items if args and isinstance(args[0], ListValue) else args[0] if args else None
    if not (isinstance(items, Many) and isinstance(items.element, TensorValue)):
        return call_operator(m, name, args, kwargs)
    one = call_operator(m, name, ((element_of(items),), *args[1:]), kwargs)
    axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis", 0))
    if not (isinstance(one, TensorValue) and one.sizes and isinstance(axis, int)):
        return UNKNOWN
    sizes = list(one.sizes)
    is_known = items.length is not None and not is_opaque(sizes[axis])
    sizes[axis] = sizes[axis] * (items.length or 0) if is_known else opaque()
    return replace(one, shape=tuple(sizes))


@native("torch", "stack")
def stack(m: AbstractMachine, /, *args: Value, **kwargs: Value) -> Value:
    return _join(m, "torch.stack", args, kwargs)


@native("torch", "cat concat concatenate")
def cat(m: AbstractMachine, /, *args: Value, **kwargs: Value) -> Value:
    return _join(m, "torch.cat", args, kwargs)


@native("torch.nn.utils.rnn", "pad_sequence")
def pad_sequence(m: AbstractMachine, sequences: Value, *args: Value, **kwargs: Value) -> Value:
    name = "torch.nn.utils.rnn.pad_sequence"
    items = sequences.items if isinstance(sequences, ListValue) else sequences
    if not (isinstance(items, Many) and isinstance(items.element, TensorValue)):
        return call_operator(m, name, (sequences, *args), kwargs)
    one = call_operator(m, name, ((element_of(items),), *args), kwargs)
    batch_first = args[0] if args else kwargs.get("batch_first", False)
    if not (isinstance(one, TensorValue) and one.sizes and isinstance(batch_first, bool)):
        return UNKNOWN
    sizes = list(one.sizes)
    sizes[not batch_first] = items.length or opaque(1)
    return replace(one, shape=tuple(sizes))
