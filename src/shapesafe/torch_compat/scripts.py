"""The private parts of torch that only the dry run of a whole script touches."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from shapesafe.torch_compat.dryrun import HOOK_KEY
from shapesafe.torch_compat.probes import find
from shapesafe.torch_compat.requirements import SCRIPTS, require_all

require_all(SCRIPTS, "shapesafe run")

_C: Any = torch._C
_utils: Any = torch.utils.data._utils
_KEY = getattr(_C.DispatchKey, HOOK_KEY)

no_subclass_functions: Callable[[], AbstractContextManager[None]] = _C.DisableTorchFunctionSubclass
dispatch_modes: Callable[[], int] = _C._len_torch_dispatch_stack


def without_tracing_rules() -> list[tuple[object, str, object]]:
    """Dynamo lists torch's functions by identity, and refuses two that share one replacement."""
    rules = find("torch._dynamo.trace_rules")
    name = "get_torch_obj_rule_map"
    return [(rules, name, cache(dict))] if hasattr(rules, name) else []


def start_faking(mode: object) -> None:
    """Turn on a dispatch mode and the `CompositeHooks`. It runs for every operator."""
    _C._push_on_torch_dispatch_stack(mode)
    _C._dispatch_tls_set_dispatch_key_included(_KEY, True)
    _C._dispatch_tls_set_dispatch_key_excluded(_KEY, False)


def stop_faking() -> None:
    _C._dispatch_tls_set_dispatch_key_excluded(_KEY, True)
    _C._pop_torch_dispatch_stack(None)


def not_faking() -> AbstractContextManager[None]:
    """Keep real operators away from the `CompositeHooks`."""
    guard: AbstractContextManager[None] = _C._SetExcludeDispatchKeyGuard(_KEY, True)
    return guard


def become(tensor: Tensor, other: Tensor) -> None:
    """Make `tensor` be what `other` is, for all who hold it. `other` is used up."""
    attributes = vars(tensor) | vars(other)
    tensor.__class__, other.__class__ = other.__class__, tensor.__class__
    _C._swap_tensor_impl(tensor, other)
    vars(tensor).update(attributes)


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def worker_info(number: int, workers: int, dataset: object) -> object:
    """What `get_worker_info` gives in a data loader's worker."""
    worker: Any = _utils.worker
    return worker.WorkerInfo(id=number, num_workers=workers, seed=number, dataset=dataset)


@contextmanager
def as_worker(info: Any) -> Iterator[None]:
    before, _utils.worker._worker_info = _utils.worker._worker_info, info
    try:
        yield
    finally:
        _utils.worker._worker_info = before


@contextmanager
def collating_without_shared_memory() -> Iterator[None]:
    """In a worker, the default collate would stack tensors into shared memory."""
    by_type: Any = _utils.collate.default_collate_fn_map
    stack = by_type[Tensor]
    by_type[Tensor] = as_worker(None)(stack)
    try:
        yield
    finally:
        by_type[Tensor] = stack


def capturable_on_stand_ins() -> Iterator[tuple[object, str, object]]:
    """What to replace, so that optimizers with `capturable=True` take a stand-in for a GPU."""
    name = "_get_capturable_supported_devices"
    for path, module in list(sys.modules.items()):
        if path.startswith("torch.optim.") and hasattr(module, name):
            yield module, name, lambda supports_xla=True: ["cuda", "cpu"]


def index_sampler(loader: "DataLoader[Any]") -> Any:
    return loader._index_sampler


def fetcher(loader: "DataLoader[Any]", dataset: object, collate: Callable[[Any], Any]) -> Any:
    """torch's own object whose `fetch(indices)` reads one batch."""
    kinds: Any = torch.utils.data.dataloader._DatasetKind
    batched = loader._auto_collation
    return kinds.create_fetcher(loader._dataset_kind, dataset, batched, collate, loader.drop_last)
