"""Facts from `native_functions.yaml`, the list of operators that ships with torch."""

import re
from functools import cache
from importlib import resources
from typing import Any


def checks_every_device(operator: Any) -> bool:
    """Whether its CUDA kernel first checks that all positional tensors are on one device."""
    return operator.name().removeprefix("aten::") in device_checked_operators()


@cache
def device_checked_operators() -> frozenset[str]:
    """Those with a CUDA kernel that do not opt out of the check, named as in `clamp.Tensor`.

    The file is read by its lines, which is much quicker than parsing it. Without the file the set
    is empty, and a few errors are missed.
    """
    try:
        file = resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
        text = re.sub(r"#.*", "", file.read_text(encoding="utf-8"))
    except (ImportError, OSError):
        return frozenset()
    entries = {entry.partition("(")[0]: entry for entry in text.split("\n- func: ")[1:]}

    def has_cuda_kernel(entry: str) -> bool:
        delegate = re.search(r"structured_delegate: (\S+)", entry)
        return bool(
            re.search(r"^    (\w+, )*CUDA[,:]", entries[delegate[1]] if delegate else entry, re.M)
        )

    return frozenset(
        name
        for name, entry in entries.items()
        if not re.search(r"device_check:\s+NoCheck", entry) and has_cuda_kernel(entry)
    )
