"""Keeping the model the same in every process."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from shapesafe.optim.replicas import averaged
from shapesafe.params import ParameterMismatchError, Signature, named_modules
from shapesafe.params.naming import held_parameters
from shapesafe.torch_compat.distributed import (
    broadcasts_buffers,
    data_parallel_sizes,
    reduced_parameters,
)
from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.training.data.batches import Batch
from shapesafe.training.distributed.layout import (
    ddp_wrappers,
    ignored_by_ddp,
    require_data_parallel,
)
from shapesafe.training.distributed.world import World
from shapesafe.training.step.objective import Metrics, Objective


class Replica:
    """This process's model and loss. Gradients come out as the mean over all processes.

    A plain model gets DDP. If the user has wrapped or sharded it, `average_rest` takes each
    parameter that their wrappers leave out.
    """

    def __init__(self, model: nn.Module, loss: Callable[..., Any], world: World) -> None:
        self.model, self._world = model, world
        self._objective = Objective(model, loss)
        self._forward: Callable[..., tuple[Tensor, Metrics]] = self._objective.forward
        self._ddps = ddp_wrappers(model)
        self._trainable = self._trainable_ids()
        self._settled: set[int] = set()
        """The ids of the parameters that our DDP or FSDP2 averages, or that are a process's own."""
        self._wrappers = list(self._ddps) if world.size > 1 else []
        """The user's DDP wrappers. A batch's loss may call only some of them."""
        self._reducing: set[int] = set()
        """The positions of the wrappers that will average in the backward pass of this batch."""
        self._reduced: dict[int, set[int]] = {}
        """By a wrapper's position, the ids of the parameters that it averages."""
        self._started: set[int] = set()
        if world.size == 1:
            return
        require_data_parallel(model, world)
        require_same_signature(model, world)
        self._settled = set(data_parallel_sizes(model))
        if self._ddps or self._settled:
            self._settled |= ignored_by_ddp(model)
            self.start_alike([each.tensor for each in held_parameters(model)])
            self.share_buffers()
        else:
            self._forward = ddp = _with_ddp(self._objective)
            self._ddps, self._settled = [ddp], set(map(id, ddp.parameters()))

    def serves(self, model: nn.Module) -> bool:
        """False once a callback has changed the model in a way that DDP does not follow."""
        return model is self.model and self._trainable_ids() == self._trainable

    def loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        if not self._wrappers:
            return self._forward(lambda: batch)
        self._reducing.clear()
        with ExitStack() as hooks:
            for ddp in self._wrappers:
                hooks.enter_context(ddp.register_forward_pre_hook(self._note_call))
            return self._forward(lambda: batch)

    def local_loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """For evaluation, which has no gradients to share."""
        return self._objective.forward(lambda: batch)

    @contextmanager
    def accumulating(self) -> Iterator[None]:
        """Keep gradients in this process until the step's last batch."""
        with ExitStack() as stack:
            for ddp in self._ddps:
                if not ddp.static_graph:  # it cannot, and averaging each batch gives the same
                    stack.enter_context(ddp.no_sync())
            yield

    def start_alike(self, parameters: Sequence[Tensor]) -> None:
        """Give rank 0's values to those that no wrapper has given them."""
        for parameter in parameters if self._world.size > 1 else ():
            if id(parameter) not in self._settled and id(parameter) not in self._started:
                self._started.add(id(parameter))
                _broadcast(parameter.detach())

    def average_rest(self, parameters: Sequence[Tensor]) -> None:
        """After a step's last backward pass, average the gradients that no wrapper has."""
        if self._world.size == 1:
            return
        settled = self._settled | self._just_reduced()
        if rest := [p for p in parameters if p.requires_grad and id(p) not in settled]:
            local = {id(p): p.grad for p in rest if p.grad is not None}
            means = averaged(local, rest, distributed.group.WORLD)
            for parameter in rest:
                parameter.grad = means.get(id(parameter))

    def share_buffers(self) -> None:
        """Give every process the first one's running statistics, which are those that are saved."""
        if self._world.size == 1:
            return
        private = ignored_by_ddp(self.model)
        for ddp in self._ddps:
            if not broadcasts_buffers(ddp):
                private.update(map(id, ddp.buffers()))
        for buffer in self.model.buffers():
            if not is_sharded(buffer) and id(buffer) not in private:
                _broadcast(buffer)

    def _note_call(self, ddp: nn.Module, arguments: object) -> None:
        if torch.is_grad_enabled() and ddp.require_backward_grad_sync:
            self._reducing.add(self._wrappers.index(ddp))

    def _just_reduced(self) -> set[int]:
        """Return the ids of the parameters that the user's wrappers averaged in the last batch."""
        if not self._wrappers:
            return set()
        called = {"the list of DDP wrappers that the loss calls": sorted(self._reducing)}
        require_agreement(called, self._world)
        for at in self._reducing - self._reduced.keys():
            self._reduced[at] = set(map(id, reduced_parameters(self._wrappers[at])))
        return {key for at in self._reducing for key in self._reduced[at]}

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


def _broadcast(tensor: Tensor) -> None:
    shared = tensor.contiguous()  # the backends send raw memory
    distributed.broadcast(shared, src=0)
    if shared is not tensor and not torch.equal(shared, tensor):
        tensor.copy_(shared)
