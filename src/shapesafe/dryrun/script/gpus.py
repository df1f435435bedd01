"""The GPUs that a script can be told it has."""

from dataclasses import dataclass
from typing import Final

MIB: Final = 1 << 20


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    memory: int
    processors: int


DEFAULT_GPU: Final = Gpu("NVIDIA H100 80GB HBM3", (9, 0), 81_559 * MIB, 132)
