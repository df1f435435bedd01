"""The checkpoint file: safetensors, with a version, a manifest and a checksum in its metadata."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from shapesafe.training.checkpoints.atomic import replacing
from shapesafe.training.checkpoints.errors import (
    CheckpointError,
    CheckpointIOError,
    CheckpointNotFoundError,
)
from shapesafe.training.checkpoints.values import Json, torch_name

FORMAT_VERSION = 2

_VERSION, _MANIFEST, _CHECKSUM = "shapesafe.version", "shapesafe.manifest", "shapesafe.sha256"
# safetensors opens no file whose header is over 100 MB, and quoting the manifest can double it.
_MANIFEST_LIMIT = 40_000_000


def write_file(path: Path, manifest: Json, tensors: Mapping[str, Tensor]) -> None:
    text = json.dumps(manifest, separators=(",", ":"), allow_nan=False)
    if len(text) > _MANIFEST_LIMIT:
        raise CheckpointError(
            f"cannot save {path}: the values that are not tensors take {len(text):,} bytes, over "
            f"the limit of {_MANIFEST_LIMIT:,}. Keep long lists of numbers in tensors."
        )
    packed = _packed(tensors)
    metadata = {"format": "pt", _VERSION: str(FORMAT_VERSION), _MANIFEST: text}
    metadata[_CHECKSUM] = checksum(metadata, packed)
    with saving(path), replacing(path) as draft:
        save_file(packed, draft, metadata)


@contextmanager
def saving(path: Path) -> Iterator[None]:
    """Report the file system's refusals as a failure to save `path`."""
    if path.is_dir():
        raise CheckpointIOError(_folder_message(path))
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise CheckpointIOError(
            f"could not save {path}: {error}. Any earlier checkpoint there is untouched."
        ) from error


def read_file(path: Path) -> tuple[Json, dict[str, Tensor]]:
    """The manifest and tensors, verified. The tensors map the file: copy those that you keep."""
    with _opened(path) as (file, metadata):
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if metadata.get(_CHECKSUM) != checksum(metadata, tensors):
        raise CheckpointError(
            f"{path} is corrupt: its contents do not match its checksum. Restore it from a copy."
        )
    return json.loads(metadata[_MANIFEST]), tensors


def read_manifest(path: Path) -> Json:
    """The manifest alone, which is quick for a file of any size. The checksum is not verified."""
    with _opened(path) as (_, metadata):
        return json.loads(metadata[_MANIFEST])


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    start = _first_bytes(path)
    try:
        with _utf8_name(path) as name, safe_open(name, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            yield file, metadata
    except SafetensorError as error:
        raise CheckpointError(f"{path} {_diagnosis(start, error)}") from error


@contextmanager
def _utf8_name(path: Path) -> Iterator[str]:
    """safetensors writes to a path in any encoding, which Linux allows, but reads only UTF-8."""
    name = str(path)
    if name.encode(errors="replace").decode() == name:
        yield name
    else:
        with path.open("rb") as file:
            yield f"/dev/fd/{file.fileno()}"


def checksum(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 of the metadata and of each tensor's name, dtype, shape and bytes."""
    digest = hashlib.sha256()

    def add(*fields: bytes | memoryview) -> None:
        for field in fields:
            digest.update(len(field).to_bytes(8, "little"))
            digest.update(field)

    for key in sorted(metadata.keys() - {_CHECKSUM}):
        add(key.encode(), metadata[key].encode())
    for name, tensor in sorted(tensors.items()):
        shape = ",".join(map(str, tensor.shape))
        add(name.encode(), torch_name(tensor.dtype).encode(), shape.encode(), raw_bytes(tensor))
    return digest.hexdigest()


def raw_bytes(tensor: Tensor) -> memoryview:
    """The elements of a contiguous CPU tensor, without a copy."""
    flat = tensor.as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().data


def _packed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As safetensors wants them: on the CPU, contiguous, and none sharing memory with another."""
    packed, storages = {}, set()
    for name, original in tensors.items():
        tensor = original.cpu().resolve_conj().resolve_neg().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        packed[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return packed


def _first_bytes(path: Path) -> bytes:
    if path.is_dir():
        raise CheckpointIOError(_folder_message(path))
    try:
        with path.open("rb") as file:
            return file.read(9)
    except FileNotFoundError:
        raise CheckpointNotFoundError(f"there is no checkpoint at {path}.") from None
    except OSError as error:
        raise CheckpointIOError(f"could not read {path}: {error.strerror}.") from error


def _folder_message(path: Path) -> str:
    return f"{path} is a folder, and a checkpoint is one file, such as {path / 'run.safetensors'}."


def _check_version(path: Path, metadata: Mapping[str, str]) -> None:
    if not metadata.keys() & {_VERSION, _MANIFEST, _CHECKSUM}:
        raise CheckpointError(
            f"{path} is a safetensors file, but not a shapesafe checkpoint. Load its weights with "
            "safetensors.torch.load_model(model, path)."
        )
    version = metadata.get(_VERSION, "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has the newer checkpoint format version {version}, and this shapesafe reads "
            f"up to version {FORMAT_VERSION}. Upgrade shapesafe."
        )


def _diagnosis(start: bytes, error: SafetensorError) -> str:
    """Why safetensors could not open a file that begins with `start`."""
    if not start:
        return "is empty, so it is not a checkpoint. Delete it, or restore it from a copy."
    if len(start) < 9 or start.endswith(b"{"):  # a header's length, and then its JSON
        return f"is truncated or corrupt ({error}). Restore it from a copy."
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return (
            "is not a shapesafe checkpoint. It looks like the work of torch.save or pickle, which "
            "shapesafe never opens: load it with torch.load, then call save_checkpoint."
        )
    return "is not a shapesafe checkpoint, or its beginning is corrupt."
