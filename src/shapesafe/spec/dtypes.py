"""Dtype classes, with jaxtyping's names and members. A dtype is its name: "float32"."""

from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True)
class DTypeClass:
    """A named set of dtypes. `members` is None for `Shaped`, which admits all."""

    name: str
    members: frozenset[str] | None

    def admits(self, dtype: str) -> bool:
        return self.members is None or dtype in self.members

    def __str__(self) -> str:
        return self.name


_WIDTHS = (2, 4, 8, 16, 32, 64)
_INTS = [f"Int{width}" for width in _WIDTHS]
_UINTS = [f"UInt{width}" for width in _WIDTHS]
_FLOAT8S = [f"Float8{kind}" for kind in ("e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
_FLOATS = ["Float4e2m1fn", *_FLOAT8S, "BFloat16", "Float16", "Float32", "Float64"]
_COMPLEXES = ["Complex64", "Complex128"]


def _class(name: str, members: list[str]) -> DTypeClass:
    spelled = (m.lower().replace("float8e", "float8_e").replace("4e2", "4_e2") for m in members)
    return DTypeClass(name, frozenset(spelled))


DTYPE_CLASSES: Final[dict[str, DTypeClass]] = {
    dtype.name: dtype
    for dtype in (
        *(_class(name, [name]) for name in (*_INTS, *_UINTS, *_FLOATS, *_COMPLEXES)),
        _class("Bool", ["bool", "bool_"]),
        _class("Key", ["prng_key"]),
        _class("Int", _INTS),
        _class("UInt", _UINTS),
        _class("Integer", _INTS + _UINTS),
        _class("Float", _FLOATS),
        _class("Complex", _COMPLEXES),
        _class("Inexact", _FLOATS + _COMPLEXES),
        _class("Real", _FLOATS + _INTS + _UINTS),
        _class("Num", _FLOATS + _INTS + _UINTS + _COMPLEXES),
        DTypeClass("Shaped", None),
    )
}
