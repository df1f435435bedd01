"""Markers: the parts of a tensor type that follow the shape, and `Dim`."""

import re
from dataclasses import dataclass
from typing import Annotated, Final, TypeAlias, final

from shapesafe.spec.errors import AnnotationError

_DEVICE = re.compile(r"([a-z]+)(?::([0-9]{1,4}))?")
_DEVICE_KINDS = frozenset(
    {"cpu", "cuda", "mps", "xpu", "xla", "meta", "hpu", "mtia", "ipu", "npu", "lazy", "maia"}
)
_LAYOUTS = ("strided", "jagged", *(f"sparse_{n}" for n in ("coo", "csr", "csc", "bsr", "bsc")))


@final
@dataclass(frozen=True, init=False)
class Device:
    """The tensor is on this device: `Device("cuda:1")`. With no index, any index fits."""

    kind: str
    index: int | None

    def __init__(self, device: object) -> None:
        match = _DEVICE.fullmatch(str(device))
        if match is None or match[1] not in _DEVICE_KINDS:
            raise AnnotationError(
                f"{device!r} is not a device. Write one like 'cpu', 'cuda' or 'cuda:1'."
            )
        object.__setattr__(self, "kind", match[1])
        object.__setattr__(self, "index", None if match[2] is None else int(match[2]))

    def admits(self, kind: str, index: int | None) -> bool:
        return kind == self.kind and self.index in (None, index or 0)

    def __str__(self) -> str:
        return self.kind if self.index is None else f"{self.kind}:{self.index}"

    def __repr__(self) -> str:
        text = str(self)
        return text.upper() if text in ("cpu", "cuda") else f"Device({text!r})"


@dataclass(frozen=True)
class _Variable:
    name: str

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            kind = type(self).__name__
            raise AnnotationError(f"{kind} takes a name, as in {kind}('t'); got {self.name!r}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@final
class DeviceVar(_Variable):
    """All tensors of one call that carry this name are on the same device."""


@final
class DTypeVar(_Variable):
    """All tensors of one call that carry this name have the same dtype."""


@final
@dataclass(frozen=True)
class GradFlag:
    """The tensor's `requires_grad`. Use the two values, `Grad` and `NoGrad`."""

    required: bool

    def __repr__(self) -> str:
        return "Grad" if self.required else "NoGrad"


@final
@dataclass(frozen=True, init=False)
class Layout:
    """The tensor has this layout: `Layout(torch.sparse_coo)`."""

    name: str

    def __init__(self, layout: object) -> None:
        name = str(layout).removeprefix("torch.")
        if name not in _LAYOUTS:
            known = ", ".join(f"torch.{name}" for name in _LAYOUTS)
            raise AnnotationError(f"{layout!r} is not a layout. Use one of {known}.")
        object.__setattr__(self, "name", name)

    def __repr__(self) -> str:
        return f"Layout(torch.{self.name})"


@final
@dataclass(frozen=True)
class BindsAxis:
    """What sets `Dim` apart from `int` at run time."""

    def __repr__(self) -> str:
        return "Dim"


Marker: TypeAlias = Device | DeviceVar | DTypeVar | GradFlag | Layout

CPU: Final = Device("cpu")
CUDA: Final = Device("cuda")
Grad: Final = GradFlag(True)
NoGrad: Final = GradFlag(False)

Dim: TypeAlias = Annotated[int, BindsAxis()]
