"""Saves a tensor without values as its type, and loads files for their types and devices."""

import os
import zipfile
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Final

import torch
from torch import Tensor, nn

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.fake.devices import stand_in
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of
from shapesafe.dryrun.script.made_up import made_up
from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.tensors.reading import is_unknown
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.containers import map_instances

_MAPPED_FROM_BYTES: Final = 1 << 26
_map_location: ContextVar[Any] = ContextVar("map_location", default=None)
_sessions: list[ScriptSession] = []


def _reduce(tensor: FakeTensor, protocol: int) -> Any:
    spec = tensor.spec
    with internals.really():
        known = None if is_unknown(tensor) else values_of(tensor)
        data = None if known is None else known.clone()
        flags = tensor.requires_grad, isinstance(tensor, nn.Parameter)
    return rebuild_tensor, (spec.shape, spec.dtype, str(spec.device), data, *flags)


def rebuild_tensor(
    shape: tuple[int, ...],
    dtype: torch.dtype,
    location: str,
    data: Tensor | None,
    requires_grad: bool,
    is_parameter: bool,
) -> Tensor:
    """Checkpoints in a scratch folder name this function."""
    device = _relocated(location)
    tensor = without_values(shape, dtype, device) if data is None else data.to(device)
    if is_parameter:
        return nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def without_values(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    with internals.really():
        return _sessions[-1].allocate(Spec.dense(tuple(shape), dtype, stand_in(device)))


class _Storage:
    """What a `map_location` function is given, to see where it would put it."""

    def __init__(self, device: str | int) -> None:
        self.device = (
            torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        )

    def cpu(self) -> "_Storage":
        return _Storage("cpu")

    def cuda(self, device: Any = None) -> "_Storage":
        return _Storage("cuda" if device is None else device)

    to = cuda


def _relocated(location: str) -> torch.device:
    device = _mapped(location)
    is_bare = device.type == "cuda" and device.index is None
    return torch.device("cuda", _sessions[-1].gpu) if is_bare else device


def _mapped(location: str) -> torch.device:
    mapping = _map_location.get()
    if callable(mapping):
        moved = mapping(_Storage("cpu"), location)
        return torch.device(location if moved is None else moved.device)
    if isinstance(mapping, dict):
        return torch.device(mapping.get(location, location))
    return torch.device(location if mapping is None else mapping)


def _loading(files: Files, original: Callable[..., Any]) -> Any:
    def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(map_location, int):
            raise TypeError(f'map_location cannot be a number. Write "cuda:{map_location}"')
        if isinstance(f, str | os.PathLike):
            files.create_if_skipped(f)
            if os.path.isfile(f) and os.path.getsize(f) > _MAPPED_FROM_BYTES:
                kwargs["mmap"] = zipfile.is_zipfile(f)  # Pages that are never read cost nothing.
            f = files.to_read(f) if kwargs.get("mmap") else f
        devices: dict[int, torch.device] = {}

        def keep(storage: Any, location: str) -> Any:
            if (device := _relocated(location)).type != "cpu":
                devices[storage.data_ptr()] = device
            return storage

        def place(tensor: Tensor) -> Tensor:
            if isinstance(tensor, FakeTensor) or tensor.layout != torch.strided:
                return tensor
            return tensor.to(devices.get(tensor.untyped_storage().data_ptr(), "cpu"))

        token = _map_location.set(map_location)
        try:
            loaded = original(f, keep, *args, **kwargs)
        finally:
            _map_location.reset(token)
        if devices and isinstance(loaded, nn.Module):
            return loaded.to(next(iter(devices.values())))
        return map_instances(place, loaded, (Tensor,)) if devices else loaded

    return load


def _saving(session: object, original: Callable[..., None]) -> Any:
    def save(obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(f, str | os.PathLike):
            return original(obj, f, *args, **kwargs)
        with open(f, "wb") as stream:  # torch would open it natively, past the overlay.
            return original(obj, stream, *args, **kwargs)

    return save


def rows(session: ScriptSession, files: Files) -> list[Row]:
    _sessions.append(session)
    torch.serialization.add_safe_globals([rebuild_tensor, made_up])
    holders = torch, torch.serialization
    return [
        Patch.to(FakeTensor, "__reduce_ex__", _reduce),
        *(Patch(holder, "save", _saving) for holder in holders),
        *(Patch(holder, "load", lambda _, load: _loading(files, load)) for holder in holders),
    ]
