"""A call of a stub's function: choose the overload, check the arguments, make the result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from shapesafe.spec.conditions import at_least
from shapesafe.spec.shapes import Symbolic
from shapesafe.spec.tensor_type import TensorType
from shapesafe.static.hints.bindings import Bindings
from shapesafe.static.hints.build import Builder, Maker, make_unknown
from shapesafe.static.hints.match import Slot, fits, has_kind, match
from shapesafe.static.hints.trial import Trial
from shapesafe.static.hints.types import (
    DIM,
    Hint,
    MappingHint,
    SequenceHint,
    TensorHint,
    TupleHint,
    inner_hints,
    tensor_types,
)
from shapesafe.static.hints.wording import size_text, tensor_text
from shapesafe.static.rules.autocast import cast_operands
from shapesafe.static.rules.call import Call, Failed
from shapesafe.static.rules.naming import NamedResult, short_name
from shapesafe.static.stubs.signatures import REQUIRED, Kind, Signature
from shapesafe.static.values import UNKNOWN, DType, TensorValue, Value, is_size

_AUTOCAST = frozenset({"float16", "bfloat16", "float32"})


@dataclass(frozen=True)
class _Candidate:
    signature: Signature
    slots: list[Slot]
    bindings: Bindings


def apply_signatures(
    call: Call,
    signatures: Sequence[Signature],
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
    bindings: Bindings | None = None,
    other: Maker = make_unknown,
) -> Value:
    """The result of the first overload that fits. An error raises `Failed`.

    For a method, `args` starts with the instance, and `bindings` holds the axes that its
    constructor bound. What a lone signature binds is left there. `other` is the `Builder`'s.
    """
    outer = bindings or Bindings()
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
            return _agreed([_trial_result(call, candidate) for candidate in possible])
        candidates = possible
    if not candidates:
        return UNKNOWN
    result = _apply(call, candidates[0], other)
    outer.axes.update(candidates[0].bindings.axes)
    outer.origins.update(candidates[0].bindings.origins)
    return result


def _prepare(
    call: Call,
    signature: Signature,
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
    outer: Bindings,
    overloaded: bool,
) -> _Candidate | None:
    """Pair the arguments with their hints, unless their number or Python types rule that out."""
    given = signature.bind(args, kwargs)
    if given is None:
        return None
    arguments, slots = dict(given), []
    for parameter in signature.parameters:
        name, hint = parameter.name, parameter.hint
        if parameter.kind is Kind.VAR_POSITIONAL:
            hint = SequenceHint(hint)
        elif parameter.kind is Kind.VAR_KEYWORD:
            hint = MappingHint(hint)
        if name not in given:
            hidden = parameter.default in (REQUIRED, ...)
            arguments[name] = UNKNOWN if hidden else parameter.default
            if hint != DIM:
                continue
        elif not has_kind(given[name], hint) and (overloaded or tensor_types(hint)):
            return None
        value = _after_autocast(call, arguments[name])
        slots.append(Slot(f"argument {name} of {call.subject}", value, hint, name))
    bindings = outer.copy()
    bindings.arguments = arguments
    return _Candidate(signature, slots, bindings)


def _after_autocast(call: Call, value: Value) -> Value:
    """What autocast does is known for torch's operators. For others, any cast may happen."""
    if call.autocast is None or not isinstance(value, TensorValue):
        return value
    if call.name.startswith("torch.") and not call.name.startswith("torch.ops."):
        return cast_operands(call, short_name(call), (value,), {})[0][0]
    if value.dtype is None or value.dtype.members.isdisjoint(_AUTOCAST):
        return value
    lower = call.autocast.members if isinstance(call.autocast, DType) else _AUTOCAST
    return replace(value, dtype=DType(value.dtype.members | lower | {"float32"}))


def _possible(call: Call, candidates: list[_Candidate]) -> list[_Candidate]:
    """The overloads that may fit, up to the first that is sure to."""
    possible = []
    for candidate in candidates:
        verdict = fits(call, candidate.slots, candidate.bindings)
        if verdict is not False:
            possible.append(candidate)
        if verdict:
            break
    return possible


def _refuse(call: Call, candidates: list[_Candidate]) -> None:
    """Explain through the only overload of the right ranks, or else list them all."""
    pairs = [list(_tensors(candidate.slots)) for candidate in candidates]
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


def _tensors(slots: list[Slot]) -> Iterator[tuple[TensorValue, TensorType]]:
    """Each tensor among the arguments that has a shaped annotation."""

    def walk(value: Value, hint: Hint) -> Iterator[tuple[TensorValue, TensorType]]:
        if isinstance(value, TensorValue):
            yield from ((value, wanted) for wanted in tensor_types(hint)[:1])
        elif isinstance(value, tuple) and isinstance(hint, TupleHint):
            for item, inner in zip(value, hint.items, strict=False):
                yield from walk(item, inner)
        elif isinstance(value, tuple | list):
            for inner in inner_hints(hint)[:1]:
                for item in value:
                    yield from walk(item, inner)

    for slot in slots:
        yield from walk(slot.value, slot.hint)


def _trial_result(call: Call, candidate: _Candidate) -> Value:
    try:
        return _apply(Trial(call), candidate, make_unknown)
    except Failed:
        return UNKNOWN


def _agreed(results: list[Value]) -> Value:
    """What holds whichever of several overloads applies."""
    tensors = [result for result in results if isinstance(result, TensorValue)]
    if len(tensors) != len(results) or any(t.shape != tensors[0].shape for t in tensors):
        return UNKNOWN
    shared = {
        part: None
        for part in ("dtype", "device", "requires_grad", "layout")
        if any(getattr(tensor, part) != getattr(tensors[0], part) for tensor in tensors)
    }
    return replace(tensors[0], **shared)  # type: ignore[arg-type]


def _apply(call: Call, candidate: _Candidate, other: Maker) -> Value:
    slots, bindings = candidate.slots, candidate.bindings
    match(call, slots, bindings)
    tensors = list(_tensors(slots))
    unplaced = [t for t, wanted in tensors if not (wanted.device or wanted.device_var)]
    device = call.common_device(*unplaced)
    builder = Builder(bindings, device=device, other=other)
    complete = not any(slot.value is UNKNOWN and tensor_types(slot.hint) for slot in slots)
    operands = [tensor for tensor, _ in tensors]

    def finish(value: Value, hint: Hint) -> Value:
        if isinstance(value, tuple) and isinstance(hint, TupleHint):
            items = tuple(map(finish, value, hint.items))
            named = dict(zip(hint.fields, items, strict=False))
            return NamedResult.of(**named) if named else items
        if not (isinstance(value, TensorValue) and isinstance(hint, TensorHint) and hint.type):
            return value
        _require_sizes(call, value, hint.type)
        if not hint.type.layout and any(tensor.layout != "strided" for tensor in operands):
            value = replace(value, layout=None)
        if hint.type.grad:
            waived = hint.type.grad.required and not call.grad_enabled
            return replace(value, requires_grad=call.grad_enabled) if waived else value
        flag = call.gradient_flag(value.dtype, *operands)
        # A method's result may also depend on parameters that the stub does not show.
        certain = flag or (complete and operands and "self" not in bindings.arguments)
        return replace(value, requires_grad=flag if certain else None)

    result = candidate.signature.result
    return finish(builder.build(result), result)


def _require_sizes(call: Call, result: TensorValue, expected: TensorType) -> None:
    """An axis such as `n-k+1` cannot come out negative."""
    for index, axis in expected.shape.positions:
        size = result.size(index)
        if isinstance(axis, Symbolic) and is_size(size):
            message = f"{call.subject} would give axis {index} ({axis.text}) the size "
            call.require(at_least(size, 0), "shape", message + size_text(call, size), domain=True)
