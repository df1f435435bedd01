"""The type of a parameter list."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import torch
from torch import Tensor

Part: TypeAlias = Literal["shape", "dtype", "device", "grad"]


@dataclass(frozen=True)
class ParameterType:
    """One parameter's name and type. Prints as `head.bias: float32[10] on cpu`."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool

    @classmethod
    def of(cls, name: str, tensor: Tensor) -> Self:
        return cls(name, tuple(tensor.shape), tensor.dtype, tensor.device, tensor.requires_grad)

    def differing_parts(self, other: "ParameterType") -> set[Part]:
        same: dict[Part, bool] = {
            "shape": self.shape == other.shape,
            "dtype": self.dtype == other.dtype,
            "device": self.device == other.device,
            "grad": self.requires_grad == other.requires_grad,
        }
        return {part for part, agrees in same.items() if not agrees}

    def show(self, parts: Collection[Part] = ()) -> str:
        """The dtype and shape, with the device and the gradient flag if they are among `parts`."""
        text = f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"
        if "device" in parts:
            text += f" on {self.device}"
        if "grad" in parts:
            text += " (trainable)" if self.requires_grad else " (frozen)"
        return text

    def difference(self, other: "ParameterType", ignore: Collection[Part] = ()) -> str | None:
        parts = self.differing_parts(other).difference(ignore)
        if not parts:
            return None
        return f"{self.name}: expected {self.show(parts)}, got {other.show(parts)}"

    def __str__(self) -> str:
        return f"{self.name}: {self.show(['device'] if self.requires_grad else ['device', 'grad'])}"


@dataclass(frozen=True, repr=False)
class Signature:
    """The type of a parameter list: each name with its shape, dtype, device and gradient flag.

    >>> small = flatten_parameters(nn.Linear(4, 2, bias=False)).signature
    >>> large = flatten_parameters(nn.Linear(4, 3, bias=False)).signature
    >>> print(small.diff(large))
    weight: expected float32[2, 4], got float32[3, 4]

    Signatures are immutable and hashable, and are indexed by position or by name.
    """

    entries: tuple[ParameterType, ...]

    @classmethod
    def of(cls, named_tensors: Iterable[tuple[str, Tensor]]) -> Self:
        return cls(tuple(ParameterType.of(name, tensor) for name, tensor in named_tensors))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.entries)

    def differences(self, other: "Signature", ignore: Collection[Part] = ()) -> list[str]:
        """One line for each name at which `other` departs from this, whatever their order."""
        theirs = {entry.name: entry for entry in other}
        lines = []
        for entry in self:
            if entry.name not in theirs:
                lines.append(f"{entry.name}: expected {entry.show()}, but it is missing")
            elif line := entry.difference(theirs.pop(entry.name), ignore):
                lines.append(line)
        return lines + [f"{entry.name}: unexpected {entry.show()}" for entry in theirs.values()]

    def diff(self, other: "Signature") -> str:
        """How `other` departs from this, a line for each parameter. Empty if they are equal."""
        if lines := self.differences(other):
            return "\n".join(lines)
        for position, (ours, theirs) in enumerate(zip(self.names, other.names, strict=True)):
            if ours != theirs:
                return f"the order differs: expected {ours} at position {position}, got {theirs}"
        return ""

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[ParameterType]:
        return iter(self.entries)

    def __getitem__(self, key: int | str) -> ParameterType:
        if isinstance(key, str):
            return {entry.name: entry for entry in self.entries}[key]
        return self.entries[key]

    def __repr__(self) -> str:
        lines = "".join(f"\n  {entry}" for entry in self)
        return f"Signature({lines}\n)" if lines else "Signature()"
