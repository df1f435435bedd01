"""Arrays that are read from files. Of a `.npy` or `.npz` file, only the headers are read."""

import ast
import zlib
from typing import IO, Final

from shapesafe.spec.sizes import opaque
from shapesafe.static.library.numpy.arrays import FLOAT64, new_array, read_numpy_dtype, shaped
from shapesafe.static.library.scripts.files import existing_file
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.heap import REST
from shapesafe.static.values import UNKNOWN, OpenShape, TensorValue, Value

_MAGIC: Final = b"\x93NUMPY"
_MAX_HEADER: Final = 10_000
_MAX_MEMBERS: Final = 64
_KINDS: Final = {"f": "float", "i": "int", "u": "uint"}


@native("numpy", "load")
def load(m: AbstractMachine, file: Value, mmap_mode: Value = None, **options: Value) -> Value:
    import zipfile

    m.possible_raises += 1
    path = existing_file(m, file)
    if path is None or not m.scenario.assume_file(f"the arrays in {path.name}"):
        return UNKNOWN
    try:
        if path.suffix != ".npz":
            with path.open("rb") as stream:
                return _from_header(m, stream)
        table = m.new_dict({})
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist()[:_MAX_MEMBERS]:
                with archive.open(name) as member:
                    table.slots[name.removesuffix(".npy")] = _from_header(m, member)
    except (OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error):
        return UNKNOWN
    if len(table.slots) == _MAX_MEMBERS:
        table.slots[REST] = UNKNOWN
    return table


def _from_header(m: AbstractMachine, stream: IO[bytes]) -> Value:
    start = stream.read(len(_MAGIC) + 2)
    size = int.from_bytes(stream.read(2 if start[-2:-1] == b"\x01" else 4), "little")
    if not start.startswith(_MAGIC) or size > _MAX_HEADER:
        return UNKNOWN
    try:
        header = ast.literal_eval(stream.read(size).decode())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return UNKNOWN
    match header:
        case {"descr": str(code), "shape": tuple(sizes)} if all(type(n) is int for n in sizes):
            kind, width = code[1:2], code[2:]
            name = f"{_KINDS.get(kind)}{8 * int(width)}" if width.isdecimal() else ""
            dtype = read_numpy_dtype("bool" if kind == "b" else name, None)
            return new_array(m, TensorValue(sizes), dtype)
    return UNKNOWN


@native("numpy", "loadtxt")
def from_text(m: AbstractMachine, fname: Value, dtype: Value = None, **options: Value) -> Value:
    m.possible_raises += 1
    return new_array(m, TensorValue(OpenShape.unknown()), read_numpy_dtype(dtype, FLOAT64))


@native("numpy", "memmap")
def mapped(
    m: AbstractMachine,
    filename: Value,
    dtype: Value = "uint8",
    mode: Value = "r+",
    *,
    shape: Value = None,
) -> Value:
    m.possible_raises += 1
    return shaped(
        m, "zeros", opaque() if shape is None else shape, dtype=read_numpy_dtype(dtype, None)
    )
