"""A call of a stub's function: choose the overload, check the arguments, make the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, Signature

from shapesafe.spec.tensor_type import TensorType
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.build import Maker, make_unknown
from shapesafe.static.hints.match import HintedValue, fits, has_kind, match
from shapesafe.static.hints.trial import SilentCall
from shapesafe.static.hints.types import (
    DIM,
    tensor_types,
)
from shapesafe.static.rules.autocast import CASTABLE, cast_operands
from shapesafe.static.rules.call import Failed, OperatorCall
from shapesafe.static.rules.naming import short_name
from shapesafe.static.rules.wording import tensor_text
from shapesafe.static.stubs.results import agreed, result_of, shaped_tensors
from shapesafe.static.values import UNKNOWN, DType, TensorValue, Value, is_size


@dataclass(frozen=True)
class _Candidate:
    signature: Signature
    slots: list[HintedValue]
    bindings: AxisBindings


def apply_signatures(
    call: OperatorCall,
    signatures: Sequence[Signature],
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
    bindings: AxisBindings | None = None,
    other: Maker = make_unknown,
) -> Value:
    """The result of the first overload that fits. An error raises `Failed`.

    For a method, `args` starts with the instance, and `bindings` holds the axes that its
    constructor bound; an `__init__` leaves its `Dim`s there. `other` is the `Builder`'s.
    """
    outer = bindings or AxisBindings()
    candidates = [
        candidate
        for signature in signatures
        if (candidate := _prepare(call, signature, args, kwargs, outer, len(signatures) > 1))
    ]
    if len(candidates) > 1:
        possible = _possible(call, candidates)
        if not possible:
            _refuse(call, candidates)
        if len(possible) > 1:
            return agreed([_trial_result(call, candidate) for candidate in possible])
        candidates = possible
    if not candidates:
        return UNKNOWN
    result = _apply(call, candidates[0], other)
    if short_name(call) == "__init__":
        _keep_dims(call, candidates[0], outer)
    return result


def _prepare(
    call: OperatorCall,
    signature: Signature,
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
    outer: AxisBindings,
    overloaded: bool,
) -> _Candidate | None:
    """Pair the arguments with their hints, unless their number or Python types rule that out."""
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError:
        return None
    arguments, slots = dict(given), []
    for parameter in signature.parameters.values():
        name, hint = parameter.name, parameter.annotation
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            is_positional = parameter.kind is Parameter.VAR_POSITIONAL
            given[name] = arguments[name] = given.get(name, () if is_positional else {})
        if name not in given:
            hidden = parameter.default in (Parameter.empty, ...)
            arguments[name] = UNKNOWN if hidden else parameter.default
            if hint != DIM:
                continue
        elif not has_kind(given[name], hint) and (overloaded or tensor_types(hint)):
            return None
        value = _after_autocast(call, arguments[name])
        slots.append(HintedValue(f"argument {name} of {call.subject}", value, hint, name))
    bindings = (
        AxisBindings(attribute=outer.attribute) if short_name(call) == "__init__" else outer.copy()
    )
    bindings.arguments = arguments
    return _Candidate(signature, slots, bindings)


def _after_autocast(call: OperatorCall, value: Value) -> Value:
    """Return an argument as autocast leaves it. Outside torch, any cast may happen."""
    if call.autocast is None or not isinstance(value, TensorValue):
        return value
    if call.name.startswith("torch.") and not call.name.startswith("torch.ops."):
        return cast_operands(call, short_name(call), (value,), {})[0][0]
    if value.dtype is None or value.dtype.members.isdisjoint(CASTABLE):
        return value
    lower = call.autocast.members if isinstance(call.autocast, DType) else CASTABLE
    return replace(value, dtype=DType(value.dtype.members | lower | {"float32"}))


def _possible(call: OperatorCall, candidates: list[_Candidate]) -> list[_Candidate]:
    """The overloads that may fit, up to the first that is sure to."""
    possible = []
    for candidate in candidates:
        verdict = fits(call, candidate.slots, candidate.bindings)
        if verdict is not False:
            possible.append(candidate)
        if verdict:
            break
    return possible


def _refuse(call: OperatorCall, candidates: list[_Candidate]) -> None:
    """Explain through the only overload of the right ranks, or else list them all."""
    pairs = [list(shaped_tensors(candidate.slots)) for candidate in candidates]
    near = [
        candidate
        for candidate, tensors in zip(candidates, pairs, strict=True)
        if all(t.rank is None or wanted.shape.admits_rank(t.rank) for t, wanted in tensors)
    ]
    if len(near) == 1:
        match(call, near[0].slots, near[0].bindings)
    elif all(pairs):
        forms = dict.fromkeys(", ".join(str(wanted) for _, wanted in pair) for pair in pairs)
        got = ", ".join(tensor_text(call, tensor) for tensor, _ in pairs[0])
        dtypes_fit = any(all(_admits(wanted, t) for t, wanted in pair) for pair in pairs)
        if len(forms) > 1:
            message = f"{call.subject} expects ({') or ('.join(forms)}), got ({got})"
            call.fail("shape" if dtypes_fit else "dtype", message)
        match(call, candidates[0].slots, candidates[0].bindings)


def _admits(wanted: TensorType, tensor: TensorValue) -> bool:
    return tensor.dtype is None or any(map(wanted.dtype.admits, tensor.dtype.members))


def _trial_result(call: OperatorCall, candidate: _Candidate) -> Value:
    try:
        return _apply(SilentCall(call), candidate, make_unknown)
    except Failed:
        return UNKNOWN


def _apply(call: OperatorCall, candidate: _Candidate, other: Maker) -> Value:
    slots, bindings = candidate.slots, candidate.bindings
    match(call, slots, bindings)
    return result_of(call, candidate.signature.return_annotation, slots, bindings, other)


def _keep_dims(call: OperatorCall, candidate: _Candidate, outer: AxisBindings) -> None:
    """Bind a constructor's `Dim`s; to an unknown size if it is applied to several values."""
    for slot in candidate.slots:
        if slot.hint == DIM and is_size(slot.value):
            differs = outer.axes.get(slot.name, slot.value) != slot.value
            outer.bind(slot.name, call.unknown_size() if differs else slot.value, slot.what)
