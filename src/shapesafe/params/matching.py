"""Checking that some tensors can stand for a parameter list."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from torch import Tensor

from shapesafe.params.errors import mismatch
from shapesafe.params.name_table import NameTable
from shapesafe.params.naming import describe
from shapesafe.params.signature import ParameterType, Part
from shapesafe.torch_compat.sharding import is_sharded

# How closely a tensor must resemble the parameter it stands for: the parts that may differ.
Fit: TypeAlias = frozenset[Part]
EXACT: Fit = frozenset()
COMPUTE: Fit = frozenset({"grad"})
COPY: Fit = frozenset({"grad", "device"})


def align(
    parameters: Sequence[Tensor], name_table: NameTable, tensors: object, what: str, fit: Fit
) -> list[Tensor]:
    """Puts a sequence, or a mapping by name, in the parameters' order, and checks every member."""
    headline = f"{what} do not match the model's parameters"
    problems: list[str] = []
    found: dict[int, object] = {}
    if isinstance(tensors, Mapping):
        for name, value in tensors.items():
            if name not in name_table.positions:
                problems.append(f"{name}: the model has no such parameter")
            elif not _same(found.setdefault(name_table.positions[name], value), value):
                tied = name_table.names[name_table.positions[name]]
                problems.append(f"{name}: the model ties it to {tied}, but two tensors were given")
    elif isinstance(tensors, Iterable) and not isinstance(tensors, Tensor | str):
        found = dict(enumerate(tensors))
        if len(found) != len(parameters):
            names = ", ".join(name_table.names[:8]) + (", ..." if len(parameters) > 8 else "")
            advice = "Give one for each parameter, frozen ones too, and a tied weight once."
            if len(found) == 2 * len(parameters):
                advice = "+ joins two tuples. To add their tensors, use a.map(torch.add, b)."
            count = f"expected {len(parameters)} tensors ({names}), got {len(found)}"
            raise mismatch(headline, [count], advice)
    else:
        raise TypeError(
            f"{what} must be a tuple with one for each parameter, or a dict by name; "
            f"got {describe(tensors)}"
        )
    aligned = []
    for position, (name, parameter) in enumerate(zip(name_table.names, parameters, strict=True)):
        value = found.get(position)
        if not isinstance(value, Tensor):
            got = f"got {describe(value)}" if position in found else "but it is missing"
            problems.append(f"{name}: expected {ParameterType.of(name, parameter).show()}, {got}")
        elif problem := _misfit(name, parameter, value, fit):
            problems.append(problem)
        else:
            aligned.append(value)
    if problems:
        advice = (
            "Make them from the same module that you pass as the model, and leave out buffers, "
            "which a state_dict includes."
        )
        has_strangers = (
            isinstance(tensors, Mapping) and tensors.keys() - name_table.positions.keys()
        )
        raise mismatch(headline, problems, advice if has_strangers else "")
    return aligned


def _misfit(name: str, parameter: Tensor, value: Tensor, fit: Fit) -> str | None:
    if is_sharded(parameter) != is_sharded(value):
        expected = "a sharded" if is_sharded(parameter) else "a whole"
        return f"{name}: expected {expected} tensor, got {describe(value)}"
    if "grad" in fit and _essentials(value) == _essentials(parameter):
        return None
    # A meta tensor has no values: anything can take its place, and it can take no other's.
    ignore = fit
    if parameter.is_meta:
        ignore |= {"device"}
    elif value.is_meta:
        ignore -= {"device"}
    return ParameterType.of(name, parameter).difference(ParameterType.of(name, value), ignore)


def _essentials(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device


def _same(first: object, second: object) -> bool:
    """Whether two names of a tied weight were given one tensor, as a `state_dict` gives them."""
    if first is second:
        return True
    return isinstance(first, Tensor) and isinstance(second, Tensor) and first.is_set_to(second)
