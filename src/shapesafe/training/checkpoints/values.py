"""State dicts as JSON that refers to tensors by name. Only listed types pass, so no pickle."""

import math
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.torch_compat.tensors import stored_entries
from shapesafe.training.checkpoints.errors import CheckpointError

Json: TypeAlias = Any

# No key of a state_dict begins with a dot, so these names cannot collide with the model's.
_PREFIX = "."
_COLLECTIONS = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}
_NUMPY_TYPES = "?bhilqBHILQefdFD"  # the numbers that torch has too
_INTEGERS = {torch.bool, torch.int8, torch.int16, torch.int32, torch.int64}
_INTEGERS |= {torch.uint8, torch.uint16, torch.uint32, torch.uint64}
_SPARSE_PARTS = {
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


def torch_name(value: torch.dtype | torch.layout) -> str:
    return str(value).removeprefix("torch.")


def encode(value: object, named: Mapping[str, object]) -> tuple[Json, dict[str, Tensor]]:
    """`value` as JSON, and its dense tensors. Those in `named` get their first name there."""
    encoder = _Encoder({id(tensor): name for name, tensor in reversed(list(named.items()))})
    return encoder.encode(value, ""), encoder.tensors


def decode(node: Json, tensors: Mapping[str, Tensor]) -> Any:
    """The inverse of `encode`. Dense tensors come back as they are in `tensors`."""
    if isinstance(node, list):
        return [decode(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    if not any(key.startswith("$") for key in node):
        return {key: decode(item, tensors) for key, item in node.items()}
    [(tag, body)] = node.items()
    return tensors[body] if tag == "$tensor" else _decode_tagged(tag, decode(body, tensors))


def copy_of(value: object) -> Any:
    """A deep copy of what a checkpoint can hold. `deepcopy` fails on some sparse tensors."""
    node, tensors = encode(value, {})
    return decode(node, {name: tensor.clone() for name, tensor in tensors.items()})


class _Encoder:
    def __init__(self, names: dict[int, str]) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names = names

    def encode(self, value: object, place: str) -> Json:
        """`place` names the value in errors, and its tensors in the file."""
        match value:
            case np.ndarray() | np.generic() if value.dtype.char in _NUMPY_TYPES:
                tag = "$ndarray" if isinstance(value, np.ndarray) else "$numpy_scalar"
                native = np.array(value, value.dtype.newbyteorder("="))
                return {tag: self._tensor(torch.from_numpy(native), place)}
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"$float": str(value)}
            case Tensor():
                return self._tensor(value, place)
            case list():
                return [self.encode(item, f"{place}{index}/") for index, item in enumerate(value)]
            case Mapping():
                return self._mapping(value, place)
            case tuple() | set() | frozenset():
                tag = next(tag for tag, kind in _COLLECTIONS.items() if isinstance(value, kind))
                return {tag: self.encode(list(value), place)}
            case deque():
                return {"$deque": [self.encode(list(value), place), value.maxlen]}
            case bytes():
                return {"$bytes": value.hex()}
            case torch.dtype():
                return {"$dtype": torch_name(value)}
            case torch.device():
                return {"$device": str(value)}
        raise CheckpointError(
            f"cannot save {place.rstrip('/')}, which is of type {type(value).__name__}: a "
            "checkpoint holds no pickles. Make the state_dict from tensors, arrays, numbers, "
            "strings, lists, tuples and dicts."
        )

    def _mapping(self, mapping: Mapping[Any, Any], place: str) -> Json:
        items = [self.encode(item, f"{place}{key}/") for key, item in mapping.items()]
        is_counter = isinstance(mapping, Counter)
        if not is_counter and all(isinstance(key, str) and key[:1] != "$" for key in mapping):
            return dict(zip(mapping, items, strict=True))
        keys = [self.encode(key, place) for key in mapping]
        pairs = [list(pair) for pair in zip(keys, items, strict=True)]
        return {"$counter" if is_counter else "$dict": pairs}

    def _tensor(self, tensor: Tensor, place: str) -> Json:
        if obstacle := _obstacle(tensor):
            raise CheckpointError(f"cannot save {place.rstrip('/')}: {obstacle}.")
        if tensor.layout != torch.strided:
            return {"$sparse": self._sparse(tensor.detach(), place)}
        name = self._names.get(id(tensor))
        if name is None or name == "__metadata__":  # safetensors keeps that name for itself
            name = _PREFIX + place.rstrip("/").encode(errors="backslashreplace").decode()
            while name in self.tensors:
                name += "'"
        if tensor.is_complex() and tensor.dtype != torch.complex64:
            self.tensors[name] = torch.view_as_real(tensor.detach().resolve_conj())
            return {"$complex": {"$tensor": name}}
        self.tensors[name] = tensor.detach()
        return {"$tensor": name}

    def _sparse(self, tensor: Tensor, place: str) -> Json:
        if tensor.is_sparse:
            # Coalescing would change the order of later sums, and so the last bits of a run.
            parts = stored_entries(tensor)
        else:
            parts = [getattr(tensor, part)() for part in _SPARSE_PARTS[tensor.layout]]
        return {
            "layout": torch_name(tensor.layout),
            "shape": list(tensor.shape),
            "coalesced": tensor.is_sparse and tensor.is_coalesced(),
            "parts": self.encode(parts, place),
        }


def _obstacle(tensor: Tensor) -> str | None:
    if torch.nn.parameter.is_lazy(tensor):
        return "its lazy module has no size yet. Call the model once first"
    if tensor.is_meta:
        return "it is on the meta device, and has no values"
    if tensor.is_quantized or tensor.is_nested:
        return f"safetensors cannot hold a {'nested' if tensor.is_nested else 'quantized'} tensor"
    if not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype in _INTEGERS):
        return f"safetensors has no {torch_name(tensor.dtype)}. Keep it as .view(torch.uint8)"
    if hasattr(tensor, "__tensor_flatten__") and not is_sharded(tensor):
        return f"safetensors cannot hold a {type(tensor).__name__}"
    return None


def _decode_tagged(tag: str, body: Any) -> Any:
    match tag:
        case "$dict":
            return dict(body)
        case "$counter":
            return Counter(dict(body))
        case "$tuple" | "$set" | "$frozenset":
            return _COLLECTIONS[tag](body)
        case "$deque":
            return deque(*body)
        case "$float":
            return float(body)
        case "$bytes":
            return bytes.fromhex(body)
        case "$dtype":
            return _torch_constant(body, torch.dtype)
        case "$device":
            return torch.device(body)
        case "$ndarray":
            return body.numpy().copy()
        case "$numpy_scalar":
            return body.numpy()[()]
        case "$complex":
            return torch.view_as_complex(body)
        case "$sparse":
            return _decode_sparse(body)
    raise ValueError(f"unknown tag {tag!r}")


def _decode_sparse(body: Mapping[str, Any]) -> Tensor:
    *indices, values = body["parts"]
    layout, shape = _torch_constant(body["layout"], torch.layout), body["shape"]
    if layout == torch.sparse_coo:
        return torch.sparse_coo_tensor(
            indices[0], values, shape, is_coalesced=body["coalesced"], check_invariants=True
        )
    compressed, plain = indices
    return torch.sparse_compressed_tensor(
        compressed, plain, values, shape, layout=layout, check_invariants=True
    )


def _torch_constant(name: str, kind: type) -> Any:
    value = vars(torch).get(name)
    if not isinstance(value, kind):
        raise ValueError(f"unknown {kind.__name__} {name!r}")
    return value
