"""Keeping the model the same in every process."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from shapesafe.params import ParameterMismatchError, Signature, named_modules, unwrap
from shapesafe.params.naming import held_parameters
from shapesafe.torch_compat.sharding import is_fsdp, is_sharded
from shapesafe.training.data.batches import Batch
from shapesafe.training.distributed.world import World
from shapesafe.training.step.objective import Metrics, Objective


class Replica:
    """This process's model and loss. Gradients come out as the mean over all processes."""

    def __init__(self, model: nn.Module, loss: Callable[..., Any], world: World) -> None:
        self.model, self._world = model, world
        self._objective = Objective(model, loss)
        self._forward: Callable[..., tuple[Tensor, Metrics]] = self._objective.forward
        self._ddp = next(filter(_is_ddp, model.modules()), None)
        self._trainable = self._trainable_ids()
        if world.size > 1:
            require_same_signature(model, world)
            if self._ddp is None and not _is_fully_sharded(model):
                self._forward = self._ddp = _with_ddp(self._objective)

    def serves(self, model: nn.Module) -> bool:
        """False once a callback has changed the model in a way that DDP does not follow."""
        return model is self.model and self._trainable_ids() == self._trainable

    def loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        return self._forward(lambda: batch)

    def local_loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """For evaluation, which has no gradients to share."""
        return self._objective.forward(lambda: batch)

    def accumulating(self) -> AbstractContextManager[None]:
        """Keep gradients in this process until the step's last batch."""
        ddp: Any = self._ddp
        return nullcontext() if ddp is None else ddp.no_sync()

    def share_buffers(self) -> None:
        """Give every process the first one's running statistics, which are those that are saved."""
        if self._world.size == 1:
            return
        private = set() if self._ddp is None else _ignored_buffers(self._ddp)
        for buffer in self.model.buffers():
            if not is_sharded(buffer) and id(buffer) not in private:
                shared = buffer.contiguous()  # the backends send raw memory
                distributed.broadcast(shared, src=0)
                if shared is not buffer and not torch.equal(shared, buffer):
                    buffer.copy_(shared)

    def _trainable_ids(self) -> list[int]:
        if self._world.size == 1:
            return []
        return [
            id(each.tensor) for each in held_parameters(self.model) if each.tensor.requires_grad
        ]


def require_same_signature(model: nn.Module, world: World) -> None:
    """Raise in every process if one has other parameters or buffers. DDP might hang instead."""
    tensors = [(each.name, each.tensor) for each in held_parameters(model)]
    for path, module in named_modules(model):
        tensors += module.named_buffers(path, recurse=False)
    first, *others = world.gather(Signature.of(tensors))
    for rank, other in enumerate(others, start=1):
        lines = first.differences(other, ignore=["device"])
        if not lines and first.names != other.names:
            lines = ["the same parameters are in another order"]
        if lines:
            headline = f"the model of rank {rank} differs from that of rank 0:"
            advice = "Build the same model in every process."
            raise ParameterMismatchError("\n  ".join([headline, *lines]) + f"\n{advice}")


def require_agreement(values: Mapping[str, object], world: World) -> None:
    """Raise in every process if they would otherwise take different paths and wait for ever."""
    first, *others = world.gather(values)
    for rank, other in enumerate(others, start=1):
        for name, value in first.items():
            if other[name] != value:
                raise ValueError(
                    f"{name} is {value!r} on rank 0 but {other[name]!r} on rank {rank}. It must "
                    "be the same in every process."
                )


def _with_ddp(objective: Objective) -> DistributedDataParallel:
    # Which parameters a batch uses may depend on its values, so DDP has to look. If it found none
    # unused, every process would print advice about a flag that the user never set.
    device = next(objective.parameters()).device
    objective.never_used = nn.Parameter(torch.zeros(1, device=device))
    return DistributedDataParallel(objective, find_unused_parameters=True)


def _ignored_buffers(ddp: Any) -> set[int]:
    """The ids of those that the user has told DDP to leave to each process."""
    if not ddp.forward_sync_buffers:
        return set(map(id, ddp.module.buffers()))
    named = ddp.module.named_buffers()
    return {id(buffer) for name, buffer in named if name in ddp.parameters_to_ignore}


def _is_ddp(module: nn.Module) -> bool:
    return isinstance(module, DistributedDataParallel)


def _is_fully_sharded(model: nn.Module) -> bool:
    if is_fsdp(unwrap(model)):
        return True
    if any(map(is_sharded, model.parameters())):
        raise ValueError(
            "only a part of the model is sharded, so nothing would keep the rest the same in "
            "every process. Call fully_shard(model) too, after its layers."
        )
    return False
