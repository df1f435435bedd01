"""The private parts of `torch.distributed` that the dry run of a job with ranks touches."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, Final

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from shapesafe.torch_compat.sharding import is_sharded

_DDP_SIGNATURE: Final = inspect.signature(DistributedDataParallel)
_ALIASES: Final = {
    "_all_gather_base": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
}


def fake_backend() -> dict[str, Any]:
    """Register torch's process group that talks to nobody, and return the arguments for it."""
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    return {"backend": "fake", "store": torch._C._distributed_c10d.HashStore()}


def holders_of(
    functions: Mapping[str, Callable[..., Any]],
) -> Iterator[tuple[ModuleType, str, Callable[..., Any]]]:
    """Each module of torch's that has imported one of c10d's functions, with its replacement."""
    named = {**functions, **{alias: functions[name] for alias, name in _ALIASES.items()}}
    originals = vars(distributed.distributed_c10d)
    for path, module in list(sys.modules.items()):
        for name, function in named.items() if path.startswith("torch.distributed") else ():
            if name in originals and vars(module).get(name) is originals[name]:
                yield module, name, function


def local_part(tensor: Tensor) -> Tensor:
    """Of a DTensor, the tensor that this rank holds."""
    sharded: Any = tensor
    return sharded._local_tensor if is_sharded(tensor) else tensor


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def ddp_options(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments of `DistributedDataParallel`, by name."""
    bound = _DDP_SIGNATURE.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def ignored_by_ddp(module: nn.Module) -> set[str]:
    return set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))


class _Idle:
    """DDP's reducer and logger, as libraries call them."""

    def _nothing(self, *args: object) -> bool:
        return False

    _rebuild_buckets = prepare_for_backward = prepare_for_forward = _nothing


def ddp_attributes(options: Mapping[str, Any]) -> dict[str, Any]:
    """What a `DistributedDataParallel` keeps of its arguments, and its first state."""
    choices = options.get("forward_sync_buffers"), options["broadcast_buffers"], True
    syncs = next(choice for choice in choices if choice is not None)
    kept = ("dim", "find_unused_parameters", "static_graph", "gradient_as_bucket_view")
    return {
        **{name: options[name] for name in kept},
        **dict.fromkeys(("broadcast_buffers", "forward_sync_buffers"), syncs),
        **dict.fromkeys(("require_backward_grad_sync", "require_forward_param_sync"), True),
        **dict.fromkeys(("reducer", "logger"), _Idle()),
        "is_multi_device_module": False,
        "mixed_precision": None,
        "_use_python_reducer": False,
        "_use_replicated_tensor_module": False,
        "_comm_hooks": [],
    }


def has_synced_buffers(ddp: Any) -> bool:
    names = (name for name, _ in ddp.module.named_buffers())
    return ddp.forward_sync_buffers and any(name not in ddp.parameters_to_ignore for name in names)


DDP_METHODS: Final[dict[str, Callable[..., object]]] = {
    "register_comm_hook": lambda ddp, state, hook: None,
    "_register_builtin_comm_hook": lambda ddp, kind: None,
    "_get_ddp_logging_data": lambda ddp: {},
    "_set_static_graph": lambda ddp: setattr(ddp, "static_graph", True),
}
"""Those that would call the reducer."""
