"""Saving, checking and loading one object, whichever kind it is."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from torch import Tensor, nn
from torch.optim import Optimizer

from shapesafe.optim import OptimizerState
from shapesafe.training.checkpoints import modules, optimizers
from shapesafe.training.checkpoints.values import copy_of
from shapesafe.training.distributed.shards import shard_like

_DESCRIPTIONS = {"module": "a module", "optimizer": "an optimizer", "other": "another object"}


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def section_of(holder: Stateful) -> dict[str, Any]:
    if isinstance(holder, nn.Module):
        return modules.module_section(holder)
    if isinstance(holder, OptimizerState | Optimizer):
        return optimizers.optimizer_section(holder)
    return {"kind": "other", "class": type(holder).__name__, "state": holder.state_dict()}


def problems(section: Mapping[str, Any], holder: Stateful) -> Iterator[str]:
    if isinstance(holder, nn.Module) and section["kind"] == "module":
        return modules.module_problems(section, holder)
    if isinstance(holder, OptimizerState | Optimizer) and section["kind"] == "optimizer":
        return optimizers.optimizer_problems(section, holder)
    if section["kind"] == "other" and not isinstance(
        holder, nn.Module | OptimizerState | Optimizer
    ):
        return iter(())
    was = f"{_DESCRIPTIONS[section['kind']]} ({section['class']})"
    return iter([f"saved from {was}, but is of type {type(holder).__name__} here"])


def may_refuse(section: Mapping[str, Any], holder: Stateful) -> bool:
    """Whether loading can fail although `problems` found none."""
    if isinstance(holder, nn.Module):
        return modules.may_refuse(section, holder)
    return not isinstance(holder, OptimizerState)


def load(section: Mapping[str, Any], holder: Stateful) -> None:
    """What is kept is copied: the section's tensors map the file."""
    if isinstance(holder, nn.Module):
        modules.load_module(section, holder)
    elif isinstance(holder, OptimizerState):
        holder.load_state_dict(optimizers.optimizer_state(section, holder))
    elif isinstance(holder, Optimizer):
        holder.load_state_dict(copy_of(optimizers.optimizer_state(section, holder)))
    else:
        holder.load_state_dict(copy_of(_placed(section["state"], holder.state_dict())))


def _placed(saved: Any, present: Any) -> Any:
    """`saved`, with each tensor on the device of the one that it replaces."""
    if isinstance(saved, Tensor) and isinstance(present, Tensor):
        return shard_like(saved, present).to(present.device)
    if type(saved) is dict and isinstance(present, Mapping):
        return {key: _placed(value, present.get(key)) for key, value in saved.items()}
    if isinstance(saved, list) and isinstance(present, list) and len(saved) == len(present):
        return list(map(_placed, saved, present))
    return saved
