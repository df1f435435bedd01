"""An optimizer's section of a checkpoint: its options and state, and the parameters they fit."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.optim import Optimizer

from shapesafe.optim import OptimizerState
from shapesafe.optim.binding import parameters_of
from shapesafe.optim.saved import by_name
from shapesafe.params import ParameterMismatchError, Signature
from shapesafe.torch_compat.distributed import is_zero
from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.training.checkpoints.modules import signature_of, signature_rows
from shapesafe.training.distributed.shards import shard_like

AnyOptimizer: TypeAlias = OptimizerState[Any, Any] | Optimizer


def optimizer_section(optimizer: AnyOptimizer) -> dict[str, Any]:
    return {
        "kind": "optimizer",
        "class": type(_inner(optimizer)).__name__,
        "signature": signature_rows(_signature(optimizer)),
        "state": optimizer.state_dict(),
    }


def optimizer_problems(section: Mapping[str, Any], optimizer: AnyOptimizer) -> Iterator[str]:
    kind = type(_inner(optimizer)).__name__
    if section["class"] != kind:
        yield f"saved as {section['class']}, but is {kind} here"
        return
    saved = {entry.name: entry for entry in signature_of(section["signature"])}
    for entry in _signature(optimizer):
        if entry.name in saved and (was := saved[entry.name].show()) != entry.show():
            yield f"{entry.name}: saved for {was}, but is {entry.show()} here"
    if isinstance(optimizer, OptimizerState):
        try:
            optimizer.check_state_dict(section["state"])
        except ParameterMismatchError as error:
            yield str(error).replace("\n", "\n  ")
    elif "optimizer" in section["state"]:
        yield "saved by name from an OptimizerState. Pass adopt(optimizer, model)"


def optimizer_state(section: Mapping[str, Any], optimizer: AnyOptimizer) -> dict[str, Any]:
    """The saved state_dict, with each moment laid out and sharded as its parameter is."""
    parameters = _parameters(optimizer)
    moments = {
        key: {name: _like(value, parameters.get(key)) for name, value in state.items()}
        for key, state in section["state"]["state"].items()
    }
    return {**section["state"], "state": moments}


def packed_groups(optimizer: AnyOptimizer) -> list[dict[str, Any]]:
    """The `param_groups` of its state_dict, for which ZeRO would first gather all its moments."""
    if not is_zero(inner := _inner(optimizer)):
        return list(optimizer.state_dict()["param_groups"])
    packed: dict[str, Any] = Optimizer.state_dict(inner) | {"state": {}}
    return list((packed if optimizer is inner else by_name(packed))["param_groups"])


def _like(value: Any, parameter: Tensor | None) -> Any:
    if parameter is None or not isinstance(value, Tensor) or value.shape != parameter.shape:
        return value
    if is_sharded(parameter):
        return shard_like(value, parameter)
    if value.layout == parameter.layout == torch.strided and not parameter.is_contiguous():
        # Other strides would mean another kernel, and other last bits.
        return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
    return value


def _inner(optimizer: AnyOptimizer) -> Optimizer:
    return optimizer.torch_optimizer if isinstance(optimizer, OptimizerState) else optimizer


def _parameters(optimizer: AnyOptimizer) -> dict[str | int, Tensor]:
    """By their keys in the state_dict: names, or positions for a plain torch optimizer."""
    keys = [key for group in packed_groups(optimizer) for key in group["params"]]
    return dict(zip(keys, parameters_of(_inner(optimizer)), strict=True))


def _signature(optimizer: AnyOptimizer) -> Signature:
    return Signature.of(
        (key if isinstance(key, str) else f"parameter {key}", parameter)
        for key, parameter in _parameters(optimizer).items()
    )
