"""The collectives that are operators, as DTensor calls them, in terms of the plain ones."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, distributed

from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.script.ranks.collectives import Collectives
from shapesafe.torch_compat.ranks import group_named


class FunctionalCollectives:
    """Each public method stands for the operator with its name."""

    def __init__(self, plain: Collectives) -> None:
        self._plain = plain

    def __call__(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        kernel: Callable[..., Any] | None = getattr(self, name.removesuffix("_coalesced"), None)
        if kernel is None or name.startswith("_") or kwargs:
            raise Undecidable(f"the collective {name} is not followed")
        if name.endswith("_coalesced"):
            return [kernel(tensor, *args[1:]) for tensor in args[0]]
        return kernel(*args)

    def wait_tensor(self, tensor: Tensor) -> Tensor:
        return tensor

    def all_reduce(self, tensor: Tensor, op: str, group: Any) -> Tensor:
        self._plain.all_reduce(result := tensor.clone(), _operation(op), group_named(group))
        return result

    def broadcast(self, tensor: Tensor, source: int, group: Any) -> Tensor:
        self._plain.broadcast(result := tensor.clone(), group=group_named(group), group_src=source)
        return result

    def all_gather_into_tensor(self, tensor: Tensor, size: int, group: Any) -> Tensor:
        rows, *rest = tensor.shape or (1,)
        result = tensor.new_empty(rows * size, *rest)
        self._plain.all_gather_into_tensor(result, tensor, group_named(group))
        return result

    def reduce_scatter_tensor(self, tensor: Tensor, op: str, size: int, group: Any) -> Tensor:
        result = tensor.new_empty(len(tensor) // size, *tensor.shape[1:])
        self._plain.reduce_scatter_tensor(result, tensor, _operation(op), group_named(group))
        return result

    def all_to_all_single(self, tensor: Tensor, taken: Any, sent: Any, group: Any) -> Tensor:
        result = tensor.new_empty(sum(taken), *tensor.shape[1:])
        self._plain.all_to_all_single(result, tensor, taken, sent, group_named(group))
        return result

    def shard_dim_alltoall(self, tensor: Tensor, gathered: int, split: int, group: Any) -> Tensor:
        shape, size = list(tensor.shape), group_named(group).size()
        shape[gathered] *= size
        shape[split] //= size
        flat = tensor.new_empty(tensor.numel())
        self._plain.all_to_all_single(flat, tensor.new_empty(len(flat)), group=group_named(group))
        return flat.view(shape)


def _operation(name: str) -> Any:
    return getattr(distributed.ReduceOp, name.upper())
