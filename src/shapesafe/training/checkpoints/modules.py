"""A module's section of a checkpoint: its signature, parameters and buffers, by plain name."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shapesafe.params import ParameterType, Signature, named_modules, plain_name
from shapesafe.params.naming import held_parameters, model_name
from shapesafe.runtime.dims import dims_of
from shapesafe.torch_compat.modules import loads_in_its_own_way
from shapesafe.torch_compat.sharding import reshard
from shapesafe.training.checkpoints.values import copy_of
from shapesafe.training.distributed.shards import shard_like


def module_section(model: nn.Module, trainable_only: bool = False) -> dict[str, Any]:
    held = held_parameters(model)
    frozen = {name for each in held if not each.tensor.requires_grad for name in each.names}
    state = _plain_state(model)
    omitted = [name for name in state if name in frozen] if trainable_only else []
    return {
        "kind": "module",
        "class": model_name(model),
        "signature": signature_rows(Signature.of((each.name, each.tensor) for each in held)),
        "omitted": {name: list(state.pop(name).shape) for name in omitted},
        "dims": _dims(model),
        "state": state,
    }


def dim_changes(section: Mapping[str, Any], model: nn.Module) -> list[str]:
    """The `Dim`s that differ. The number of heads, for one, shows in no parameter's shape."""
    saved = section.get("dims", {})
    return [
        f"the Dim {name} was {saved[name]} and is now {size}"
        for name, size in _dims(model).items()
        if saved.get(name, size) != size
    ]


def _dims(model: nn.Module) -> dict[str, int]:
    return {
        f"{path}.{name}".lstrip("."): size
        for path, module in named_modules(model)
        for name, size in dims_of(module).items()
    }


def signature_rows(signature: Signature) -> list[dict[str, Any]]:
    return [
        {
            "name": entry.name,
            "shape": list(entry.shape),
            "dtype": entry.dtype,
            "device": entry.device,
            "requires_grad": entry.requires_grad,
        }
        for entry in signature
    ]


def signature_of(rows: list[dict[str, Any]]) -> Signature:
    fields: list[dict[str, Any]] = [row | {"shape": tuple(row["shape"])} for row in rows]
    return Signature(tuple(ParameterType(**each) for each in fields))


def module_problems(section: Mapping[str, Any], model: nn.Module) -> Iterator[str]:
    """Every reason why `section` cannot be loaded into `model`."""
    held = held_parameters(model)
    saved, omitted, own = section["state"], section["omitted"], _plain_state(model)
    resized = _left_to_resize(section, model)
    for name, value in own.items():
        if name in omitted:
            if list(value.shape) != omitted[name]:
                yield f"{name}: saved beside shape {omitted[name]}, but is {_show(value)} here"
        elif name not in saved:
            yield f"{name}: is {_show(value)} here, but is not in the checkpoint"
        elif _show(value) != _show(saved[name]) and not (name in resized or _is_extra_state(name)):
            yield f"{name}: saved as {_show(saved[name])}, but is {_show(value)} here"
        elif isinstance(value, Tensor) and value.is_meta:
            yield f"{name}: is on the meta device, which keeps no values. Call to_empty() first"
    for name in [*saved, *omitted]:
        if name not in own:
            was = f"saved as {_show(saved[name])}" if name in saved else "was frozen when saved"
            yield f"{name}: {was}, but is not here"
    for each in held:
        names = [name for name in each.names if name in saved]
        for name in names[1:]:
            if saved[name] is not saved[names[0]] and not torch.equal(saved[name], saved[names[0]]):
                yield f"{name}: is tied to {names[0]} here, but was saved with other values"


def load_module(section: Mapping[str, Any], model: nn.Module) -> None:
    # Filling the model's own state_dict keeps its wrappers' prefixes and its modules' versions.
    state = model.state_dict()
    for key in list(state):
        name = plain_name(model, key)
        if name in section["omitted"]:
            del state[key]
        elif _is_extra_state(name):
            state[key] = copy_of(section["state"][name])
        else:
            state[key] = shard_like(section["state"][name], state[key])
    model.load_state_dict(state, strict=not section["omitted"])


def may_refuse(section: Mapping[str, Any], model: nn.Module) -> bool:
    """Whether loading runs code of the user's, which may fail although the signature fits."""
    return bool(_left_to_resize(section, model)) or any(
        getattr(type(module), method) is not getattr(nn.Module, method)
        for module in model.modules()
        for method in ("set_extra_state", "load_state_dict")
    )


def _left_to_resize(section: Mapping[str, Any], model: nn.Module) -> set[str]:
    """The buffers that were saved in another shape, which only their module can judge."""
    return {
        name
        for path, module in named_modules(model)
        if loads_in_its_own_way(module)
        for name, buffer in module.named_buffers(path, recurse=False)
        if isinstance(saved := section["state"].get(name), Tensor)
        and saved.dtype == buffer.dtype
        and saved.shape != buffer.shape
    }


def _plain_state(model: nn.Module) -> dict[str, Any]:
    """The parameters themselves, not detached copies, so that ties can be seen."""
    reshard(model)
    state = model.state_dict(keep_vars=True)
    return {plain_name(model, key): value for key, value in state.items()}


def _is_extra_state(name: str) -> bool:
    return name.rpartition(".")[2] == "_extra_state"


def _show(value: object) -> str:
    if not isinstance(value, Tensor):
        return type(value).__name__
    return ("" if value.layout == torch.strided else "sparse ") + ParameterType.of("", value).show()
