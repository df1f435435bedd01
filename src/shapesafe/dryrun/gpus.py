"""The GPUs that a dry run can stand for, and sizes of memory as users write them."""

import re
from dataclasses import dataclass, replace
from typing import Final

MIB: Final = 1 << 20
_SIZE: Final = re.compile(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])(I?)B?|B?)")
_LEAST_MEMORY: Final = MIB
_MOST_MEMORY: Final = 1 << 60


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    memory: int
    processors: int
    context: int = 300 * MIB
    """What CUDA takes for itself in each process. It is an assumption, on the low side."""


def _gpu(name: str, capability: tuple[int, int], mebibytes: int, processors: int) -> Gpu:
    context = 500 if capability >= (9, 0) else 400 if capability >= (8, 0) else 300
    return Gpu(name, capability, mebibytes * MIB, processors, context * MIB)


# Memory is the total that nvidia-smi shows.
MODELS: Final = {
    "P100": _gpu("Tesla P100-PCIE-16GB", (6, 0), 16_384, 56),
    "V100": _gpu("Tesla V100-SXM2-16GB", (7, 0), 16_384, 80),
    "V100-32GB": _gpu("Tesla V100-SXM2-32GB", (7, 0), 32_768, 80),
    "T4": _gpu("Tesla T4", (7, 5), 15_360, 40),
    "A100-40GB": _gpu("NVIDIA A100-SXM4-40GB", (8, 0), 40_960, 108),
    "A100-80GB": _gpu("NVIDIA A100-SXM4-80GB", (8, 0), 81_920, 108),
    "A10": _gpu("NVIDIA A10", (8, 6), 23_028, 72),
    "A10G": _gpu("NVIDIA A10G", (8, 6), 23_028, 80),
    "A40": _gpu("NVIDIA A40", (8, 6), 46_068, 84),
    "A6000": _gpu("NVIDIA RTX A6000", (8, 6), 49_140, 84),
    "RTX3090": _gpu("NVIDIA GeForce RTX 3090", (8, 6), 24_576, 82),
    "L4": _gpu("NVIDIA L4", (8, 9), 23_034, 58),
    "L40S": _gpu("NVIDIA L40S", (8, 9), 46_068, 142),
    "RTX4090": _gpu("NVIDIA GeForce RTX 4090", (8, 9), 24_564, 128),
    "H100": _gpu("NVIDIA H100 80GB HBM3", (9, 0), 81_559, 132),
    "H200": _gpu("NVIDIA H200", (9, 0), 143_771, 132),
    "B200": _gpu("NVIDIA B200", (10, 0), 183_359, 148),
    "RTX5090": _gpu("NVIDIA GeForce RTX 5090", (12, 0), 32_607, 170),
}
_OTHER_NAMES: Final = {"V100-16GB": "V100", "H100-80GB": "H100"}
DEFAULT_GPU: Final = replace(MODELS["H100"], context=Gpu.context)


def choose_gpu(model: str | None, memory: int | str | None) -> Gpu:
    """Return this model with this much memory. Raise `ValueError` if either is unusable."""
    gpu = DEFAULT_GPU if model is None else _named(model)
    return gpu if memory is None else replace(gpu, memory=parse_bytes(memory))


def _named(model: str) -> Gpu:
    def plain(name: object) -> str:
        return re.sub(r"[\s_-]", "", str(name).upper())

    for name in [*MODELS, *_OTHER_NAMES]:
        if plain(name) == plain(model):
            return MODELS[_OTHER_NAMES.get(name, name)]
    if variants := [name for name in MODELS if name.startswith(f"{plain(model)}-")]:
        raise ValueError(f"the GPU model {model!r} comes in two sizes: {' and '.join(variants)}")
    raise ValueError(
        f"unknown GPU model {model!r}. Use one of {', '.join(MODELS)}, or give its memory"
    )


def parse_bytes(size: int | str) -> int:
    """Read a number of bytes, or a size such as `24GiB`. A GPU's `24GB` is 24 GiB too."""
    found = _SIZE.fullmatch(size.strip().upper()) if isinstance(size, str) else None
    if found:
        power = "KMGT".index(found[2]) + 1 if found[2] else 0
        nbytes = int(float(found[1]) * 1024**power)
    else:
        is_number = isinstance(size, int | float) and abs(size) <= _MOST_MEMORY
        nbytes = int(size) if is_number else 0
    if not _LEAST_MEMORY <= nbytes <= _MOST_MEMORY:
        raise ValueError(
            f"the GPU's memory is a size such as 24GiB or 512MiB, or a number of bytes from "
            f"{_LEAST_MEMORY:,} up; got {size!r:.60}"
        )
    return nbytes
