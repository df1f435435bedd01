"""The result of a signature: what its annotation says, and what follows from the arguments."""

from collections.abc import Iterator
from dataclasses import replace

from shapesafe.spec.conditions import at_least
from shapesafe.spec.shapes import Symbolic
from shapesafe.spec.tensor_type import TensorType
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.build import Builder, Maker
from shapesafe.static.hints.match import HintedValue
from shapesafe.static.hints.types import (
    DimPattern,
    Hint,
    LiteralPattern,
    PlainPattern,
    TensorPattern,
    TuplePattern,
    inner_hints,
    tensor_types,
)
from shapesafe.static.rules.arguments import number_kind
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.wording import size_text
from shapesafe.static.values import UNKNOWN, NamedResult, TensorValue, Value, is_size


def result_of(
    call: OperatorCall, hint: Hint, slots: list[HintedValue], bindings: AxisBindings, other: Maker
) -> Value:
    """`slots` have been matched, and `bindings` holds what they bound."""
    tensors = list(shaped_tensors(slots))
    operands = [tensor for tensor, _ in tensors]
    unplaced = [t for t, wanted in tensors if not (wanted.device or wanted.device_var)]
    builder = Builder(bindings, device=call.common_device(*unplaced), other=other)
    complete = bool(operands) and all(_hides_no_tensor(slot.value, slot.hint) for slot in slots)

    def finish(value: Value, hint: Hint) -> Value:
        if isinstance(value, tuple) and isinstance(hint, TuplePattern):
            items = tuple(map(finish, value, hint.items))
            named = dict(zip(hint.fields, items, strict=False))
            return NamedResult.of(**named) if named else items
        if isinstance(value, TensorValue) and isinstance(hint, TensorPattern) and hint.type:
            _require_sizes(call, value, hint.type)
            return _inheriting(call, value, hint.type, operands, complete)
        return value

    return finish(builder.build(hint), hint)


def _inheriting(
    call: OperatorCall,
    result: TensorValue,
    stated: TensorType,
    operands: list[TensorValue],
    complete: bool,
) -> TensorValue:
    """Add what the annotation leaves out. `complete` is whether these are all the inputs."""
    if not stated.layout and any(tensor.layout != "strided" for tensor in operands):
        result = replace(result, layout=None)
    if len(operands) == 1 and operands[0].shape == result.shape:
        result = replace(result, remark=operands[0].remark)
    if stated.grad:
        return replace(result, requires_grad=stated.grad.required and call.grad_enabled)
    flag = call.gradient_flag(result.dtype, *operands)
    return replace(result, requires_grad=flag if flag or complete else None)


def _hides_no_tensor(value: Value, hint: Hint) -> bool:
    """False for a tensor that has no shaped annotation, and for what may hold one, like `self`."""
    if isinstance(value, TensorValue):
        return bool(tensor_types(hint))
    if isinstance(value, tuple | list):
        return all(_hides_no_tensor(item, hint) for item in value)
    is_plain = value is None or isinstance(value, str) or number_kind(value) is not None
    return is_plain or isinstance(hint, PlainPattern | LiteralPattern | DimPattern)


def _require_sizes(call: OperatorCall, result: TensorValue, expected: TensorType) -> None:
    """Require that no computed axis, such as `n-k+1`, is negative."""
    for index, axis in expected.shape.positions:
        size = result.size(index)
        if isinstance(axis, Symbolic) and is_size(size):
            message = f"{call.subject} would give axis {index} ({axis.text}) the size "
            call.require(at_least(size, 0), "shape", message + size_text(call, size), domain=True)


def shaped_tensors(slots: list[HintedValue]) -> Iterator[tuple[TensorValue, TensorType]]:
    """Each tensor among the arguments that has a shaped annotation."""

    def walk(value: Value, hint: Hint) -> Iterator[tuple[TensorValue, TensorType]]:
        if isinstance(value, TensorValue):
            yield from ((value, wanted) for wanted in tensor_types(hint)[:1])
        elif isinstance(value, tuple) and isinstance(hint, TuplePattern):
            for item, inner in zip(value, hint.items, strict=False):
                yield from walk(item, inner)
        elif isinstance(value, tuple | list):
            for inner in inner_hints(hint)[:1]:
                for item in value:
                    yield from walk(item, inner)

    for slot in slots:
        yield from walk(slot.value, slot.hint)


def agreed(results: list[Value]) -> Value:
    """What holds whichever of several overloads applies."""
    tensors = [result for result in results if isinstance(result, TensorValue)]
    if len(tensors) != len(results) or any(t.shape != tensors[0].shape for t in tensors):
        return UNKNOWN
    first = tensors[0]
    return TensorValue(
        first.shape,
        first.dtype if all(t.dtype == first.dtype for t in tensors) else None,
        first.device if all(t.device == first.device for t in tensors) else None,
        first.requires_grad
        if all(t.requires_grad == first.requires_grad for t in tensors)
        else None,
        first.layout if all(t.layout == first.layout for t in tensors) else None,
    )
