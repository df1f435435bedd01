"""The private parts of `torch.distributed` that the dry run of a job with ranks touches."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Final

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

_DDP_SIGNATURE: Final = inspect.signature(DistributedDataParallel)
_FUNCTIONAL: Final = (
    *("all_reduce", "broadcast", "all_to_all_single", "wait_tensor"),
    *("all_gather_into_tensor", "reduce_scatter_tensor"),
)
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
            if name == "is_nccl_available" and module is distributed.distributed_c10d:
                continue  # it would go on to NCCL's classes, which this build may lack
            if name in originals and vars(module).get(name) is originals[name]:
                yield module, name, function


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


def group_named(name: Any) -> Any:
    """The process group that an operator's argument names."""
    if isinstance(name, torch.ScriptObject):
        return distributed.ProcessGroup.unbox(name)
    c10d: Any = distributed.distributed_c10d
    return c10d._resolve_process_group(name) if type(name) is str else name


@contextmanager
def real_collectives_by(kernel: Callable[[str, Any, dict[str, Any]], Any]) -> Iterator[None]:
    """Give it the functional collectives on real tensors, by name, which no mode would see."""
    libraries: Any = torch.library
    library = libraries.Library("_c10d_functional", "IMPL")
    for name in _FUNCTIONAL:
        library.impl(name, lambda *args, name=name: kernel(name, args, {}), "CPU")
    try:
        yield
    finally:
        library._destroy()


def _sample_on_the_cpu(spec: Any) -> Tensor:
    """DTensor works types out on torch's own fakes, which need a build with CUDA to be on one."""
    meta = spec.tensor_meta
    return torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype, device="cpu")


def sharding_replacements(
    default_device: str,
    device_of: Callable[[Any], torch.device],
    move: Callable[..., None],
    allocate: Callable[[Any], None],
    free: Callable[[Any], None],
) -> Iterator[tuple[object, str, object]]:
    """Where DTensor and FSDP2 would touch a GPU or a storage, with what to put there."""
    tensors = importlib.import_module("torch.distributed.tensor")
    setup = importlib.import_module("torch.distributed.fsdp._fully_shard._fsdp_init")
    make_mesh = setup.init_device_mesh
    yield setup, "init_device_mesh", lambda _, *args, **kw: make_mesh(default_device, *args, **kw)
    functions = {
        "_get_device_from_mesh": device_of,
        "_move_states_to_device": move,
        "alloc_storage": allocate,
        "free_storage": free,
        "is_rng_supported_mesh": lambda mesh: False,
        "_rebuild_tensor_from_dtensor_meta": _sample_on_the_cpu,
        "_maybe_wrap_tensor": lambda tensor: tensor,
    }
    for path, module in list(sys.modules.items()):
        if path.startswith("torch.distributed.") and "._flat_param" not in path:
            yield from ((module, n, f) for n, f in functions.items() if n in vars(module))
    for name in "device", "is_cuda", "is_cpu":
        yield tensors.DTensor, name, property(lambda t, name=name: getattr(t._local_tensor, name))  # type: ignore[misc]
    yield tensors.DTensor, "__reduce_ex__", _reduce_sharded
    # FSDP2 takes the stand-in for the CPU, whose streams had no events in torch 2.6.
    for name in {"record_event", "wait_event"} - vars(torch.cpu.Stream).keys():
        setattr(torch.cpu.Stream, name, lambda *_: None)


def _reduce_sharded(tensor: Any, protocol: int) -> tuple[object, ...]:
    """torch's own way cannot be loaded with a function as `map_location`."""
    flags = tensor.requires_grad, isinstance(tensor, nn.Parameter)
    return rebuild_sharded, (tensor._local_tensor.detach(), tensor._spec, *flags)


def rebuild_sharded(local: Tensor, spec: Any, requires_grad: bool, is_parameter: bool) -> Tensor:
    """Checkpoints in a scratch folder name this function."""
    tensors: Any = importlib.import_module("torch.distributed.tensor")
    tensor: Tensor = tensors.DTensor(local, spec, requires_grad=False)
    return (
        nn.Parameter(tensor, requires_grad)
        if is_parameter
        else tensor.requires_grad_(requires_grad)
    )


CHECKPOINT_PLANNER: Final = "torch.distributed.checkpoint.default_planner"


def allow_missing_shards(planner: Any, are_missing: Callable[[], bool]) -> None:
    """Let each rank write all that it holds, in a checkpoint that need not be whole."""
    share_out, validate = planner.dedup_save_plans, planner._validate_global_plan
    is_valid = validate([], planner.Metadata({}))  # True, or an empty list of errors
    planner.dedup_save_plans = lambda plans, *rest: (
        plans if are_missing() else share_out(plans, *rest)
    )
    planner._validate_global_plan = lambda *args: is_valid if are_missing() else validate(*args)
