"""A hash of any object's contents, by which processes tell whether they hold the same data."""

import hashlib
import io
import pickle
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shapesafe.training.checkpoints.file import raw_bytes


def digest(value: object) -> str | None:
    """None if it holds something whose contents cannot be read, such as a connection."""
    hashed = hashlib.sha256()
    try:
        _Contents(SimpleNamespace(write=hashed.update), protocol=5).dump(value)
    except Exception:  # an object's own `__reduce__` may raise anything
        return None
    return hashed.hexdigest()


def all_equal(digests: list[str | None]) -> bool:
    return None not in digests and len(set(digests)) == 1


class _Contents(pickle.Pickler):
    """Walks an object as pickle does, but leaves out what differs by process. Never read back."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple or (parts := _parts(value)) is None:
            return NotImplemented
        return tuple, (), parts  # as its state, so that it may refer to itself


def _parts(value: Any) -> tuple[object, ...] | None:
    if isinstance(value, Tensor):
        return str(value.dtype), *_tensor_parts(value.detach())
    if isinstance(value, np.memmap) and isinstance(whole := _mapped_array(value), np.memmap):
        offset = value.ctypes.data - whole.ctypes.data + whole.offset
        return str(value.filename), offset, value.shape, value.strides, str(value.dtype)
    if isinstance(value, torch.Generator):
        return (value.get_state(),)
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, cells
    if isinstance(value, CodeType):
        return value.co_filename, value.co_qualname, value.co_firstlineno
    if isinstance(value, type | ModuleType):
        return (value.__name__,)
    if isinstance(value, io.IOBase) and isinstance(name := getattr(value, "name", None), str):
        return (name,)
    return None


def _tensor_parts(tensor: Tensor) -> tuple[object, ...]:
    if tensor.is_nested:
        return tensor.unbind()
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse(layout=torch.sparse_coo).coalesce()
        return tuple(tensor.shape), sparse.indices(), sparse.values()
    flat = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    return tuple(tensor.shape), hashlib.sha256(raw_bytes(flat)).digest()


def _mapped_array(view: Any) -> object:
    """The array over a read-only file that `view` is a part of. Its name stands for its bytes."""
    if view.mode != "r" or view.filename is None:
        return None
    while isinstance(view.base, np.ndarray):
        view = view.base
    return view
