"""CUDA's autocast. torch's own acts only on tensors that are really on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from shapesafe.dryrun.fake.devices import is_accelerator, shown
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.spec.autocast import POLICIES
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.containers import tensors_in

_KINDS = ("cuda", "mps", "xpu")


def _enabled_kind() -> str | None:
    return next(filter(torch.is_autocast_enabled, _KINDS), None)


def is_enabled() -> bool:
    return _enabled_kind() is not None


@contextmanager
def suspended() -> Iterator[None]:
    """As in torch, the operators that an autocast operator calls are not cast again."""
    enabled = list(filter(torch.is_autocast_enabled, _KINDS))
    for kind in enabled:
        torch.set_autocast_enabled(kind, False)
    try:
        yield
    finally:
        for kind in enabled:
            torch.set_autocast_enabled(kind, True)


def call(machine: Machine, name: str, kernel: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call the kernel of the operator `name` as CUDA's autocast would."""
    kind = _enabled_kind()
    if not (kind and any(map(_is_on_gpu, tensors_in([args, kwargs])))):
        return kernel(*args, **kwargs)
    if shown(machine.target).type == "mps" and not internals.autocasts_on_mps(name):
        return kernel(*args, **kwargs)
    policy = POLICIES[name]
    if policy == "refused":
        raise Refusal(
            "is not allowed under autocast. Use binary_cross_entropy_with_logits on the values "
            "before the sigmoid",
            "dtype",
        )
    if policy == "float32 result":
        args, kwargs = _with_result_dtype(name, args, kwargs)
    else:
        dtype = torch.float32 if policy == "float32" else torch.get_autocast_dtype(kind)
        if policy == "widest" and any(_is_castable(t, dtype) for t in tensors_in(args)):
            dtype = torch.float32
        args = cast(machine, args, dtype)
        kwargs = {key: cast(machine, value, dtype) for key, value in kwargs.items()}
    with suspended():
        return kernel(*args, **kwargs)


def cast(machine: Machine, value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return [cast(machine, item, dtype) for item in value]
    if not (isinstance(value, Tensor) and _is_castable(value, dtype)):
        return value
    if not (value.is_leaf and value.requires_grad and value.dtype == torch.float32):
        return value.to(dtype)
    key = id(value), dtype, torch.is_grad_enabled()
    if key not in machine.casts:
        machine.casts[key] = value, value.to(dtype)
    return machine.casts[key][1]


def _with_result_dtype(name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    schema = internals.schema_of(internals.operator_named(name))
    given = dict(zip((argument.name for argument in schema.arguments), args, strict=False))
    if (given | kwargs).get("dtype") is None and _is_castable(args[0], torch.float64):
        return args, kwargs | {"dtype": torch.float32}
    return args, kwargs


def _is_on_gpu(tensor: Tensor) -> bool:
    return is_accelerator(internals.place_of(tensor))


def _is_castable(tensor: Tensor, dtype: torch.dtype) -> bool:
    eligible = tensor.dtype.is_floating_point and tensor.dtype not in (torch.float64, dtype)
    return eligible and _is_on_gpu(tensor)
