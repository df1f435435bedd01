"""Carrying an optimizer over to a model whose parameters have changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.optim import Optimizer

from shapesafe.optim import assembly, lbfgs, rates
from shapesafe.optim.binding import Binding, parameters_of
from shapesafe.params import ParameterType
from shapesafe.params.naming import Held
from shapesafe.torch_compat.optimizers import refresh_lbfgs
from shapesafe.torch_compat.sharding import is_sharded

# The group for a parameter that is new to the optimizer. One past the last asks for a new group
# with the default options, and None leaves it out.
Placement: TypeAlias = Callable[[Held], int | None]


@dataclass(frozen=True)
class _Former:
    """A parameter that the optimizer has been training."""

    tensor: Tensor
    type: ParameterType
    group: int


def rebind(optimizer: Optimizer, old: Binding, held: Sequence[Held], place: Placement) -> None:
    """Points `optimizer` at `held`, in place. Nothing changes unless all of it works."""
    formers = _formers(optimizer, old)
    members: list[list[Tensor]] = [[] for _ in range(len(optimizer.param_groups) + 1)]
    inherited: dict[Tensor, _Former] = {}
    for tensor, former, each in _successors(formers, old, held):
        group = former.group if former else place(each) if tensor.requires_grad else None
        if group is not None:
            members[group].append(tensor)
        if former and _can_inherit(former, tensor):
            inherited[tensor] = former
    if not any(members):
        raise ValueError("rebind: the model has no trainable parameter for this optimizer")
    if not members[-1]:
        members.pop()
    if isinstance(optimizer, torch.optim.LBFGS):
        lbfgs.require_one_vector(members)
        # Its one history is a flat vector over the whole list.
        if [id(inherited.get(tensor)) for tensor in members[0]] != list(map(id, formers)):
            inherited = {}
    state = {
        tensor: _converted(optimizer.state[former.tensor], former.type, tensor)
        for tensor, former in inherited.items()
        if former.tensor in optimizer.state
    }
    _install(optimizer, members, state, {id(each.tensor): each.name for each in held})


def with_relatives(optimizer: Optimizer, old: Binding) -> Placement:
    """For an adopted optimizer, whose groups have no rule: a newcomer joins its nearest relative.

    It stays out if that relative was trainable and left to some other optimizer.
    """
    group_of = {id(former.tensor): former.group for former in _formers(optimizer, old)}
    relatives = [
        (each.name.split("."), group_of.get(id(each.tensor)))
        for each, entry in zip(old.held, old.signature, strict=True)
        if entry.requires_grad or id(each.tensor) in group_of
    ]
    covers_all = all(group is not None for _, group in relatives)

    def place(parameter: Held) -> int | None:
        path = parameter.name.split(".")

        def closeness(relative: tuple[list[str], int | None]) -> tuple[int, bool]:
            shared = sum(path[:at] == relative[0][:at] for at in range(1, len(path) + 1))
            return shared, path[-1] == relative[0][-1]

        nearest = max(relatives, key=closeness)
        return nearest[1] if covers_all or closeness(nearest)[0] else None

    return place


def _formers(optimizer: Optimizer, old: Binding) -> list[_Former]:
    types = old.entries()
    return [
        _Former(tensor, types.get(id(tensor)) or ParameterType.of("", tensor), index)
        for index, group in enumerate(optimizer.param_groups)
        for tensor in group["params"]
    ]


def _successors(
    formers: Sequence[_Former], old: Binding, held: Sequence[Held]
) -> list[tuple[Tensor, _Former | None, Held]]:
    """Pairs each parameter with its former self: the same object, or else the same name."""
    present = {id(each.tensor) for each in held}
    by_id = {id(former.tensor): former for former in formers}
    by_name = {
        name: by_id[id(each.tensor)]
        for each in old.held
        if id(each.tensor) in by_id
        for name in each.names
    }
    pairs: list[tuple[Tensor, _Former | None, Held]] = []
    for each in held:
        namesakes = (by_name[name] for name in each.names if name in by_name)
        pairs.append((each.tensor, by_id.get(id(each.tensor)) or next(namesakes, None), each))
    # `add_param_group` may have brought tensors from outside the model. They stay.
    for key, former in by_id.items():
        if key not in old.names and key not in present:
            pairs.append((former.tensor, former, Held(former.tensor, managed=False)))
    return pairs


def _can_inherit(former: _Former, tensor: Tensor) -> bool:
    return (
        former.type.shape == tensor.shape
        and former.type.dtype.is_complex == tensor.is_complex()
        and (former.type.device.type != "meta" or tensor.is_meta)
        and is_sharded(former.tensor) == is_sharded(tensor)
    )


def _converted(value: Any, was: ParameterType, tensor: Tensor) -> Any:
    """A copy of a parameter's state that follows it to its new dtype and device."""
    if isinstance(value, dict):
        return {
            key: _step(item, tensor) if key == "step" else _converted(item, was, tensor)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_converted(item, was, tensor) for item in value]
    if not isinstance(value, Tensor):
        return value
    dtype = tensor.dtype if value.dtype == was.dtype else value.dtype
    return value.to(tensor.device if value.device == was.device else value.device, dtype, copy=True)


def _step(count: object, tensor: Tensor) -> object:
    """The count keeps its precision, and stays on the CPU if it is there."""
    if not isinstance(count, Tensor):
        return count
    return count.to(count.device if count.is_cpu else tensor.device, copy=True)


def _install(
    optimizer: Optimizer,
    members: Sequence[list[Tensor]],
    state: dict[Tensor, Any],
    names: dict[int, str],
) -> None:
    for parameter in parameters_of(optimizer):
        optimizer.state.pop(parameter, None)
    optimizer.state.update(state)
    if len(members) > len(optimizer.param_groups):
        group = {"params": [], "lr": rates.base_rate(optimizer), rates.RATIO: 1.0}
        if "initial_lr" in optimizer.param_groups[0]:  # a scheduler is at work
            group["initial_lr"] = optimizer.defaults["lr"]
        optimizer.add_param_group(group)
    for group, parameters in zip(optimizer.param_groups, members, strict=True):
        group["params"] = parameters
        if "param_names" in group:
            group["param_names"] = [names.get(id(parameter), "") for parameter in parameters]
    assembly.start_accumulators(optimizer)
    refresh_lbfgs(optimizer)
