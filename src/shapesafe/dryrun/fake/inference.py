"""What a call returns, worked out from its operands' types alone."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple, TypeAlias

import torch
from torch import Tensor

from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.device_rules import check_devices, check_pinning
from shapesafe.dryrun.fake.devices import shown
from shapesafe.dryrun.fake.dtype_rules import check_dtypes, is_about_dtypes
from shapesafe.dryrun.fake.errors import IndexRefusal, Refusal, Undecidable
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.shape_rules import check_shapes
from shapesafe.torch_compat.containers import map_instances
from shapesafe.torch_compat.dryrun import schema_of, storage_identity

_META_STORAGE_ELEMENTS: Final = 1 << 48
"""The elements of each meta storage, so that a view may reach beyond its input."""
_SMALL: Final = 1 << 18
"""The most elements with which a real kernel is asked for a second opinion."""
_MOST_RESULTS: Final = 20_000


class Output(NamedTuple):
    """One tensor of a result."""

    spec: Spec
    nbytes: int
    source: int | None
    """The operand whose storage it shares."""
    is_source: bool
    """It is that operand itself, changed in place."""


class Outcome(NamedTuple):
    result: Any
    """The operator's result, with an `Output` in the place of each tensor."""
    outputs: tuple[Output, ...]
    written: tuple[int, ...]
    call: Call


Results: TypeAlias = dict[str, tuple[Any, tuple[Output, ...]]]
results: Final[Results] = {}
"""What `infer` has worked out, in a form that a forked child can hand to its parent."""


def remember(new: Results) -> None:
    if len(results) > _MOST_RESULTS:
        results.clear()
    results.update(new)


def infer(call: Call) -> Outcome:
    """Raise `Refusal` if the real operator would fail."""
    devices = [operand.spec.device for operand in call.operands], shown(call.place)
    key = repr((call.operator, call.args, call.kwargs, devices, torch.get_default_dtype()))
    if known := results.get(key):
        return Outcome(*known, _written(call), call)
    outcome = _work_out(call)
    if call.operator.namespace == "aten":  # Another's operator may be defined anew.
        remember({key: (outcome.result, outcome.outputs)})
    return outcome


def _work_out(call: Call) -> Outcome:
    with warnings.catch_warnings(action="ignore"):
        check_devices(call)
        check_pinning(call)
        check_shapes(call)
        dtypes = check_dtypes(call)
        try:
            return _outcome(call, _meta, "meta", dtypes)
        except Exception as error:
            return _retry_on_cpu(call, error)


def _meta(spec: Spec) -> Tensor:
    storage = torch.empty(_META_STORAGE_ELEMENTS, dtype=spec.dtype, device="meta")
    return storage.as_strided(spec.shape, spec.strides, spec.offset)


def _zeros(spec: Spec) -> Tensor:
    storage = torch.zeros(spec.extent, dtype=spec.dtype, device="cpu")
    return storage.as_strided(spec.shape, spec.strides, spec.offset)


def _retry_on_cpu(call: Call, error: Exception) -> Outcome:
    """A meta kernel can be missing, or stricter than the real one, and its words are obscure."""
    is_missing = isinstance(error, NotImplementedError) or "meta tensor" in str(error).lower()
    is_missing = is_missing or "fake impl" in str(error)
    if is_missing and call.traits.written and not schema_of(call.operator).returns:
        return Outcome(None, (), _written(call), call)  # such as a fused optimizer step
    is_small = all(operand.spec.extent <= _SMALL for operand in call.operands)
    is_plain = not (call.traits.dynamic or call.draws_globally)
    if call.operands and is_small and call.operator.namespace == "aten" and is_plain:
        try:
            return _outcome(call, _zeros, "cpu", None)
        except (RuntimeError, IndexError, ValueError, TypeError) as real:
            if not is_missing:
                raise _refusal(error if isinstance(real, NotImplementedError) else real) from None
    if is_missing:
        raise Undecidable(f"the operator {call.traits.name} cannot run without data") from None
    # For torch's internal operators, a meta kernel may know only the dtypes that it compiles.
    is_unproven = call.traits.name.startswith("_") and is_about_dtypes(str(error))
    if isinstance(error, RuntimeError | IndexError | ValueError | TypeError) and not is_unproven:
        raise _refusal(error) from None
    raise Undecidable(f"torch could not work out the result of {call.traits.name}") from error


def _refusal(error: Exception) -> Refusal:
    message = str(error).strip().partition("\n")[0]
    kind = IndexRefusal if isinstance(error, IndexError) else Refusal
    return kind(
        f"fails: {message}", "dtype" if is_about_dtypes(message) else "shape", quoted=message
    )


def _outcome(
    call: Call, make: Callable[[Spec], Tensor], device: str, dtypes: list[torch.dtype] | None
) -> Outcome:
    operands: list[Tensor] = []
    outputs: list[Output] = []

    def keep(spec: Spec) -> Tensor:
        operands.append(make(spec))
        return operands[-1]

    def describe(value: Tensor) -> Output:
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            raise Undecidable(f"{call.traits.name} gives a kind of tensor that has no fake form")
        dtype = dtypes[len(outputs)] if dtypes and len(outputs) < len(dtypes) else value.dtype
        outputs.append(_output(call, value, dtype, operands))
        return outputs[-1]

    result = map_instances(describe, call.run(keep, device), (Tensor,))
    return Outcome(result, tuple(outputs), _written(call), call)


def _written(call: Call) -> tuple[int, ...]:
    return tuple(operand.position for operand in call.operands_of(*call.traits.written))


def _output(call: Call, tensor: Tensor, dtype: torch.dtype, operands: list[Tensor]) -> Output:
    for position in _sharing(tensor, operands) if call.traits.aliases else ():
        spec = Spec.of(tensor, call.operands[position].spec.place)
        is_written = call.operands[position].parameter in call.traits.written
        return Output(spec, spec.nbytes, position, is_written)
    spec = Spec.of(tensor, call.place)._replace(offset=0, dtype=dtype)
    return Output(spec, spec.nbytes, None, False)


def _sharing(tensor: Tensor, operands: list[Tensor]) -> Iterator[int]:
    storage = storage_identity(tensor)
    return (n for n, operand in enumerate(operands) if storage_identity(operand) == storage)
