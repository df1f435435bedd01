"""A model under FSDP2 runs whole, as its forward sees it, and so without the other processes."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shapesafe.dryrun.fake.devices import is_accelerator
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.model.footprint import Memory
from shapesafe.dryrun.session import Session
from shapesafe.torch_compat import dryrun as internals, sharding
from shapesafe.torch_compat.containers import map_instances

RUN_WITH_RANKS = "shapesafe run --ranks N"


class Shards:
    def __init__(self, model: nn.Module) -> None:
        self._units = {m: sharding.fsdp_unit(m) for m in model.modules() if sharding.is_fsdp(m)}
        self._shards = [shard for unit in self._units.values() for shard in unit.shards]
        known = {id(shard.tensor) for shard in self._shards if not shard.is_split_in_forward}
        self._is_split_in_forward = any(
            sharding.is_sharded(p) and id(p) not in known for p in model.parameters()
        )
        self._others = (
            [
                tensor
                for tensor in (*model.parameters(), *model.buffers())
                if not any(tensor is s.tensor or tensor is s.gathered for s in self._shards)
            ]
            if self._shards
            else []
        )

    def __bool__(self) -> bool:
        return bool(self._units) or self._is_split_in_forward

    def gather(self, session: Session) -> None:
        """Give each shard a whole fake, and put casts in the place of FSDP2's hooks."""
        if self._is_split_in_forward:
            raise Undecidable(f"it has tensor parallelism, which {RUN_WITH_RANKS} follows")
        for module, unit in self._units.items():
            for shard in unit.shards:
                place = session.locate(shard.tensor) or session.target
                dtype = unit.dtype if shard.dtype.is_floating_point else None
                with internals.really():
                    fake = session.allocate(Spec.dense(shard.shape, dtype or shard.dtype, place))
                    fake.requires_grad = shard.tensor.requires_grad
                internals.mark_as_parameter(fake)
                for tensor in shard.tensor, shard.gathered:
                    if tensor is not None:
                        session.fakes[id(tensor)] = tensor, fake
            sharding.replace_fsdp_hooks(
                module,
                partial(_before, session, unit.input_dtype),
                partial(_after, unit.output_dtype),
            )

    def doubt(self, error: BaseException) -> BaseException:
        """Return the error, or `Undecidable` if it comes from a shard's being whole."""
        if self and isinstance(error, AttributeError) and sharding.is_dtensor_attribute(error.name):
            undecided = Undecidable(
                f"it uses {error.name} of a shard, which {RUN_WITH_RANKS} follows"
            )
            return undecided.with_traceback(error.__traceback__)
        return error

    def on_this_rank(self, whole: Memory) -> Memory:
        """Scale what FSDP2 divides. The layers that are gathered at the time are not counted."""
        units = self._units.values()
        sizes = [(shard, unit.dtype or shard.dtype) for unit in units for shard in unit.shards]
        others = sum(tensor.numel() * tensor.element_size() for tensor in self._others)
        gathered = sum(torch.Size(shard.shape).numel() * dtype.itemsize for shard, dtype in sizes)
        if not gathered:
            return whole
        share = (sum(shard.local_bytes for shard in self._shards) + others) / (gathered + others)
        return replace(
            whole,
            parameters=round(whole.parameters * share),
            gradients=round(whole.gradients * share),
            optimizer=round(whole.optimizer * share),
        )


def _cast(values: Any, dtype: torch.dtype | None) -> Any:
    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor

    return map_instances(cast, values, (Tensor,))


def _before(
    session: Session, dtype: torch.dtype | None, module: nn.Module, args: Any, kwargs: Any
) -> Any:
    inputs = args, kwargs
    is_root = not any(sharding.is_fsdp(m) for m in session.modules if m is not module)
    if is_root and is_accelerator(session.target):
        inputs = map_instances(lambda t: t.to(session.target_device), inputs, (Tensor,))
    return _cast(inputs, dtype) if dtype else inputs


def _after(dtype: torch.dtype | None, module: nn.Module, args: Any, output: Any) -> Any:
    return _cast(output, dtype) if dtype else output
