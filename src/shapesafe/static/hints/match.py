"""Checks values against their annotations, for users' functions and for stubs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from shapesafe.spec.conditions import Comparison, Junction, equal
from shapesafe.spec.sizes import Polynomial
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.match_tensor import TensorMatch
from shapesafe.static.hints.trial import SilentCall, mark_undecided, other_kind
from shapesafe.static.hints.types import (
    AnyPattern,
    DimPattern,
    Hint,
    InstancePattern,
    LiteralPattern,
    MappingPattern,
    PlainPattern,
    SequencePattern,
    TensorPattern,
    TuplePattern,
    UnionPattern,
    tensor_types,
)
from shapesafe.static.rules.call import Failed, OperatorCall
from shapesafe.static.rules.wording import size_text, tensor_text
from shapesafe.static.values import (
    UNKNOWN,
    DeviceValue,
    DType,
    Scalar,
    TensorValue,
    Value,
    is_size,
)

_ACCEPTED: Final[dict[type, tuple[type, ...]]] = {
    int: (int, bool),
    float: (float, int, bool),
    complex: (complex, float, int, bool),
    DeviceValue: (DeviceValue, str, int),
}
_KNOWN_KINDS: Final = (
    *(bool, int, float, complex, str, type(None), tuple, list, dict),
    *(TensorValue, DType, DeviceValue),
)


@dataclass(frozen=True)
class HintedValue:
    """A value and the hint that it must fit."""

    what: str
    """How a message names it: "argument x of self.block", "the result"."""
    value: Value
    hint: Hint
    name: str = ""
    """The parameter's name, which a `Dim` binds."""
    is_result: bool = False


def match(call: OperatorCall, slots: Iterable[HintedValue], bindings: AxisBindings) -> None:
    """Check that each value fits, binding the names that are new. An error raises `Failed`."""
    matcher = _Matcher(call, bindings)
    # A `Dim` goes first, so that a tensor that disagrees with it takes the blame.
    for slot in sorted(slots, key=lambda slot: not isinstance(slot.hint, DimPattern)):
        matcher.value(slot, slot.what, slot.value, slot.hint)
    for tensor in matcher.tensors:
        tensor.check_symbolic_axes()


def fits(call: OperatorCall, slots: Iterable[HintedValue], bindings: AxisBindings) -> bool | None:
    """Whether all the values fit, if that can be told. Reports nothing and binds nothing."""
    trial = SilentCall(call)
    try:
        match(trial, slots, bindings.copy())
    except Failed:
        return False
    return trial.sure or None


def has_kind(value: Value, hint: Hint) -> bool:
    """Whether the value may be of the hint's Python type, whatever its shape and dtype."""
    kind = _kind_of(value)
    match hint:
        case UnionPattern(options=options):
            return any(has_kind(value, option) for option in options)
        case _ if kind is None:
            return True
        case TensorPattern():
            return kind is TensorValue
        case DimPattern():
            return kind is int
        case PlainPattern(kind=wanted):
            return kind in _ACCEPTED.get(wanted, (wanted,))
        case LiteralPattern(values=values):
            return any(type(option) is kind for option in values)
        case TuplePattern():
            return kind is tuple
        case SequencePattern(container=container):
            return kind in (tuple, list) and container in ("any", kind.__name__)
        case MappingPattern():
            return kind is dict
        case InstancePattern():
            return kind in (tuple, dict)
    return True


def _kind_of(value: Value) -> type | None:
    if isinstance(value, Scalar):
        return value.kind
    if isinstance(value, Polynomial):
        return int
    if isinstance(value, Comparison | Junction):
        return bool
    return next((kind for kind in _KNOWN_KINDS if isinstance(value, kind)), None)


class _Matcher:
    def __init__(self, call: OperatorCall, bindings: AxisBindings) -> None:
        self.call = call
        self.bindings = bindings
        self.tensors: list[TensorMatch] = []

    def value(self, slot: HintedValue, what: str, value: Value, hint: Hint) -> None:
        if isinstance(hint, AnyPattern):
            return None
        if not has_kind(value, hint):
            return other_kind(self.call)
        match hint, value:
            case UnionPattern(options=options), _ if value is not UNKNOWN:
                self._union(slot, what, value, options)
            case TensorPattern(type=expected), TensorValue():
                if expected:
                    tensor = TensorMatch(self.call, self.bindings, what, value, expected)
                    tensor.check(slot.is_result)
                    self.tensors.append(tensor)
            case DimPattern(), _:
                self._dim(slot.name, what, value)
            case LiteralPattern(values=values), None | str() | int() | float():
                if value not in values:
                    other_kind(self.call)
            case TuplePattern(items=hints), tuple():
                self._tuple(slot, what, value, hints)
            case SequencePattern(item=item), tuple() | list():
                self._items(slot, what, [(i, v, item) for i, v in enumerate(value)])
            case MappingPattern(value=item), dict():
                self._items(slot, what, [(key, v, item) for key, v in value.items()])
            case PlainPattern(), _ if _kind_of(value):
                pass
            case _:
                mark_undecided(self.call)
        return None

    def _items(self, slot: HintedValue, what: str, items: list[tuple[object, Value, Hint]]) -> None:
        for key, value, hint in items:
            self.value(slot, f"item {key!r} of {what}", value, hint)

    def _tuple(
        self, slot: HintedValue, what: str, value: Sequence[Value], hints: Sequence[Hint]
    ) -> None:
        if len(value) == len(hints):
            self._items(slot, what, list(zip(range(len(value)), value, hints, strict=True)))
        else:
            other_kind(self.call)

    def _dim(self, name: str, what: str, value: Value) -> None:
        if not is_size(value):
            mark_undecided(self.call)
        elif (bound := self.bindings.axes.get(name)) is None:
            self.bindings.bind(name, value, what)
        else:
            call = self.call
            call.require(
                equal(value, bound),
                "shape",
                lambda: (
                    f"{what} is {size_text(call, value)}, but the axis {name} is "
                    f"{size_text(call, bound)}, from {self.bindings.origins.get(name, 'before')}"
                ),
            )

    def _union(self, slot: HintedValue, what: str, value: Value, options: Sequence[Hint]) -> None:
        """Match a value against a union. The first option that fits binds the names."""
        options = [option for option in options if has_kind(value, option)]
        if len(options) > 1:
            slots = [
                HintedValue(what, value, option, slot.name, slot.is_result) for option in options
            ]
            verdicts = [(s.hint, fits(self.call, [s], self.bindings)) for s in slots]
            possible = [(hint, verdict) for hint, verdict in verdicts if verdict is not False]
            if not possible:
                return self._fits_none(what, value, options)
            if len(possible) > 1 and not possible[0][1]:
                return mark_undecided(self.call)
            options = [possible[0][0]]
        return self.value(slot, what, value, options[0])

    def _fits_none(self, what: str, value: Value, options: Sequence[Hint]) -> None:
        types = [expected for option in options for expected in tensor_types(option)]
        if not isinstance(value, TensorValue):
            return other_kind(self.call)
        members = value.dtype.members if value.dtype else None
        admitted = members is None or any(t.dtype.admits(m) for t in types for m in members)
        self.call.fail(
            "shape" if admitted else "dtype",
            f"{what} fits none of its alternatives: it is {tensor_text(self.call, value)}, "
            f"annotated {' | '.join(map(str, types))}",
        )
