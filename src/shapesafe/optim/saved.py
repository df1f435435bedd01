"""Optimizer state as data, matched to parameters by name and verified before it is loaded."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from shapesafe.optim.binding import Binding, parameters_of
from shapesafe.params.errors import mismatch
from shapesafe.torch_compat.optimizers import accepted_options

_HEADLINE = "the saved optimizer state does not match this one"
_MEMBERS = ("params", "param_names")
# Options that choose a kernel, or that older versions of torch did not save.
_OPTIONAL = frozenset(
    {"foreach", "fused", "capturable", "differentiable", "maximize", "decoupled_weight_decay"}
)
# In torch's own optimizers, these have their parameter's shape.
_MOMENTS = frozenset(
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "sum", "square_avg"}
    | {"grad_avg", "acc_delta", "ax", "prev", "step_size"}
)


def names_in(group: Mapping[str, Any], binding: Binding) -> list[str]:
    """A tensor that `add_param_group` brought from outside the model goes by its position."""
    return [binding.names.get(id(p), f"<{at}>") for at, p in enumerate(group["params"])]


def by_name(state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """torch's `state_dict`, with each parameter's name in place of its number."""
    names: dict[object, str] = {}
    groups = []
    for group in state_dict["param_groups"]:
        names.update(zip(group["params"], group["param_names"], strict=True))
        groups.append(_options(group) | {"params": group["param_names"]})
    state = {names.get(key, key): dict(value) for key, value in state_dict["state"].items()}
    return {**state_dict, "state": state, "param_groups": groups}


def aligned(
    state_dict: Mapping[str, Any], optimizer: Optimizer, binding: Binding
) -> dict[str, Any]:
    """`state_dict` in the order in which torch will assign it, or an error listing each misfit."""
    if not {"state", "param_groups"} <= state_dict.keys():
        raise ValueError(
            "this is not an optimizer's state_dict: it lacks 'state' or 'param_groups'"
        )
    kind = type(optimizer).__name__
    if state_dict.get("optimizer", kind) != kind:
        raise mismatch(_HEADLINE, [f"it is for {state_dict['optimizer']}, not {kind}"])
    saved_groups = state_dict["param_groups"]
    if len(saved_groups) != len(optimizer.param_groups):
        counts = f"{len(saved_groups)} groups, not {len(optimizer.param_groups)}"
        raise mismatch(_HEADLINE, [f"it has {counts}"], "Make the state with the same groups.")

    problems: list[str] = []
    groups = []
    state = dict(state_dict["state"])
    for group, saved in zip(optimizer.param_groups, saved_groups, strict=True):
        if missing := sorted(optimizer.defaults.keys() - saved.keys() - _OPTIONAL):
            raise mismatch(_HEADLINE, [f"it is not for {kind}: it has no {', '.join(missing)}"])
        keys = _keys_by_name(group, saved, binding)
        order = []
        for name, parameter in zip(names_in(group, binding), group["params"], strict=True):
            if name not in keys and parameter.requires_grad:
                problems.append(f"{name} is missing, or was saved in another group")
            order.append(keys.pop(name, name))
            problems += _misfits(name, parameter, state.get(order[-1], {}), optimizer)
        frozen = {each.name for each in binding.held if not each.tensor.requires_grad}
        for name, key in keys.items():
            state.pop(key, None)
            if name not in frozen:
                problems.append(f"{name} was saved, but is not in this state or not in that group")
        options = accepted_options(type(optimizer), _restored_options(group, saved))
        groups.append(options | {"params": order})
    if isinstance(optimizer, torch.optim.LBFGS) and not problems:
        problems += _history_misfits(
            state, saved_groups[0]["params"], groups[0]["params"], optimizer
        )
    if problems:
        raise mismatch(_HEADLINE, problems)
    return {**state_dict, "state": state, "param_groups": groups}


def by_position(
    state_dict: Mapping[str, Any], optimizer: Optimizer, binding: Binding
) -> dict[str, Any]:
    """As `aligned`, with torch's numbers as keys, for an optimizer that looks them up itself."""
    ordered = aligned(state_dict, optimizer, binding)
    keys = [key for group in ordered["param_groups"] for key in group["params"]]
    numbers = {key: number for number, key in enumerate(keys)}
    return ordered | {
        "state": {numbers[key]: value for key, value in ordered["state"].items()},
        "param_groups": [
            group | {"params": [numbers[key] for key in group["params"]]}
            for group in ordered["param_groups"]
        ],
    }


def misplaced_moments(optimizer: Optimizer, binding: Binding) -> Iterator[str]:
    """Those of another dtype or device than their parameter."""
    if not type(optimizer).step.__module__.startswith("torch.optim"):
        return  # another library may keep them wider, or on the CPU
    for parameter in parameters_of(optimizer):
        for key, value in optimizer.state.get(parameter, {}).items():
            if key not in _MOMENTS or not isinstance(value, Tensor):
                continue
            name = binding.names[id(parameter)]
            if value.device != parameter.device:
                yield f"{name} is on the device {parameter.device}, but its {key} on {value.device}"
            elif value.dtype != parameter.dtype:
                yield f"{name} has the dtype {parameter.dtype}, but its {key} has {value.dtype}"


def _options(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in _MEMBERS}


def _restored_options(group: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """JSON turns `betas` into a list."""
    return {
        key: tuple(value) if isinstance(group.get(key), tuple) else value
        for key, value in _options(saved).items()
    }


def _keys_by_name(
    group: Mapping[str, Any], saved: Mapping[str, Any], binding: Binding
) -> dict[str, object]:
    """Under which key of the saved state each parameter's entry is."""
    keys = list(saved["params"])
    names = saved.get("param_names")
    if names is None and all(isinstance(key, str) for key in keys):
        names = keys
    if names is None or names == group.get("param_names"):  # all there is to go by is position
        ours = names_in(group, binding)
        names = ours + [f"parameter {at}" for at in range(len(ours), len(keys))]
    usual = {name: each.name for each in binding.held for name in each.names}
    return {_usual_name(name, usual): key for name, key in zip(names, keys, strict=False)}


def _usual_name(name: str, usual: Mapping[str, str]) -> str:
    """Undoes the prefixes that torch's own `named_parameters` gives under compile and DDP."""
    plain = name.replace("_orig_mod.", "")
    return usual.get(name) or usual.get(plain) or usual.get(plain.removeprefix("module."), name)


def _misfits(
    name: str, parameter: Tensor, state: Mapping[str, Any], optimizer: Optimizer
) -> Iterator[str]:
    if not type(optimizer).__module__.startswith("torch.optim"):
        return  # another library's moments may be factored or quantised
    for key, value in state.items():
        if key in _MOMENTS and isinstance(value, Tensor) and value.shape != parameter.shape:
            expected, got = list(parameter.shape), list(value.shape)
            yield f"{name}: expected shape {expected}, but its saved {key} has shape {got}"
            return


def _history_misfits(
    state: Mapping[object, Any],
    saved_order: list[object],
    order: list[object],
    optimizer: Optimizer,
) -> Iterator[str]:
    """LBFGS keeps one flat history for all the parameters, in the first one's entry."""
    direction = state.get(saved_order[0], {}).get("d")
    if direction is None:
        return
    size = sum(p.numel() * (2 if p.is_complex() else 1) for p in parameters_of(optimizer))
    if list(saved_order) != order:
        yield "LBFGS saved its history for another order of the parameters"
    elif direction.numel() != size:
        yield f"LBFGS saved its history for {direction.numel()} numbers, not {size}"
