"""Reads and writes safetensors files, in which a tensor without values is a hole."""

import io
import json
import math
import os
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, Final, Self

import torch
from torch import Tensor

from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of
from shapesafe.dryrun.script.patches.saving import without_values
from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.tensors.reading import is_unknown
from shapesafe.torch_compat import dryrun as internals

_DTYPES: Final = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U64": torch.uint64,
    "U32": torch.uint32,
    "U16": torch.uint16,
    "U8": torch.uint8,
    "BOOL": torch.bool,
    "C64": torch.complex64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
}
_NAMES: Final = {dtype: name for name, dtype in _DTYPES.items()}
HOLLOW: Final = b"a dry run downloaded only the header"
"""What follows the header in such a file."""
_WITHOUT_VALUES: Final = "shapesafe_without_values"
_MOST_READ_ELEMENTS: Final = 1 << 16
"""A float tensor with more is taken for a weight, and its bytes are not read."""


def _save_file(tensors: dict[str, Tensor], filename: Any, metadata: Any = None) -> None:
    _check(tensors, metadata or {})
    with open(filename, "wb") as stream:
        _write(tensors, stream, metadata or {})


def _save(tensors: dict[str, Tensor], metadata: Any = None) -> bytes:
    _check(tensors, metadata or {})
    _write(tensors, stream := io.BytesIO(), metadata or {})
    return stream.getvalue()


def _check(tensors: dict[str, Tensor], metadata: dict[str, object]) -> None:
    """Raise what safetensors would."""
    for key, value in metadata.items():
        if not isinstance(value, str):
            raise TypeError(f"safetensors takes only strings as metadata, and {key!r} is not one")
    starts: dict[object, str] = {}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise ValueError(f"safetensors saves only tensors, and {name!r} is not one")
        if not tensor.is_contiguous():
            raise ValueError(f"safetensors cannot save {name!r}, which is not contiguous")
        start = (
            (tensor.block, tensor.spec.offset)
            if isinstance(tensor, FakeTensor)
            else tensor.data_ptr()
        )
        if tensor.numel() and not tensor.is_meta and starts.setdefault(start, name) != name:
            raise RuntimeError(
                f"safetensors cannot save {starts[start]!r} and {name!r}, which share memory. "
                "Use its save_model"
            )


def _write(tensors: dict[str, Tensor], stream: BinaryIO, metadata: dict[str, str]) -> None:
    header: dict[str, Any] = {}
    known: dict[str, Tensor] = {}
    size = 0
    for name, tensor in tensors.items():
        span = [size, size := size + tensor.numel() * tensor.element_size()]
        header[name] = {"dtype": _NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
        with internals.really():
            real = values_of(tensor) if isinstance(tensor, FakeTensor) else tensor.detach()
        if real is not None and not is_unknown(tensor):
            known[name] = real
    lacking = json.dumps([name for name in tensors if name not in known])
    text = json.dumps({"__metadata__": {**metadata, _WITHOUT_VALUES: lacking}, **header})
    start = 8 + len(encoded := text.encode().ljust(-(-len(text) // 8) * 8))
    stream.write(struct.pack("<Q", len(encoded)) + encoded)
    if size:
        stream.seek(start + size - 1)
        stream.write(b"\0")
    for name, real in known.items():
        stream.seek(start + header[name]["data_offsets"][0])
        stream.write(real.reshape(-1).view(torch.uint8).numpy().tobytes())


class _Slice:
    def __init__(self, file: "_File", name: str) -> None:
        self._file, self._name = file, name

    def get_shape(self) -> list[int]:
        return list(self._file.header[self._name]["shape"])

    def get_dtype(self) -> str:
        return str(self._file.header[self._name]["dtype"])

    def __getitem__(self, index: Any) -> Tensor:
        return self._file.get_tensor(self._name)[index]


class _File:
    """What `safe_open` gives for torch."""

    def __init__(self, path: Any, device: Any) -> None:
        self._path, self._device = path, device
        with open(path, "rb") as stream:
            (length,) = struct.unpack("<Q", stream.read(8))
            self.header: dict[str, Any] = json.loads(
                stream.read(min(length, os.path.getsize(path)))
            )
            is_hollow = stream.read(len(HOLLOW)) == HOLLOW
        self._start = 8 + length
        self._metadata = self.header.pop("__metadata__", None)
        self._lacking = set(json.loads((self._metadata or {}).pop(_WITHOUT_VALUES, "[]")))
        self._lacking.update(self.header if is_hollow else ())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def keys(self) -> list[str]:
        return sorted(self.header)

    def offset_keys(self) -> list[str]:
        return sorted(self.header, key=lambda name: self.header[name]["data_offsets"])

    def metadata(self) -> dict[str, str] | None:
        return self._metadata or None

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self, name)

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}

    def get_tensor(self, name: str) -> Tensor:
        entry = self.header[name]
        shape, dtype = entry["shape"], _DTYPES[entry["dtype"]]
        start, end = entry["data_offsets"]
        is_weight = dtype.is_floating_point and math.prod(shape) > _MOST_READ_ELEMENTS
        if name in self._lacking or is_weight or start == end:
            return without_values(shape, dtype, torch.device("cpu")).to(self._device)
        with open(self._path, "rb") as stream:
            stream.seek(self._start + start)
            data = bytearray(stream.read(end - start))
        return torch.frombuffer(data, dtype=dtype).view(shape).to(self._device)


def adapters(files: Files) -> dict[str, Callable[[Any], None]]:
    def adapt_package(package: Any) -> None:
        package.safe_open = partial(_open, files, package.safe_open)

    return {
        "safetensors": adapt_package,
        "safetensors.torch": lambda module: vars(module).update(save_file=_save_file, save=_save),
        "shapesafe.training.checkpoints.file": lambda m: vars(m).update(checksum=_stated_checksum),
    }


def _stated_checksum(metadata: dict[str, str], tensors: object) -> str:
    """Return the checksum that the file states, as weights without values cannot be hashed."""
    return metadata.get("shapesafe.sha256", "none")


def _open(
    files: Files, original: Any, filename: Any, framework: str, device: Any = "cpu", **options: Any
) -> Any:
    files.create_if_skipped(filename)
    checked = original(files.to_read(filename), framework, **options)
    return _File(filename, device) if framework in ("pt", "torch") else checked
