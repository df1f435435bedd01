"""What the user's code is told on a machine whose GPU is Apple's (mps) or Intel's (xpu)."""

from types import ModuleType

import torch

MODULES = (torch.backends.mps, torch.mps, torch.xpu)


def answers(module: ModuleType, device: torch.device) -> dict[str, object]:
    """Return what the functions of one of torch's device modules give, by their names."""
    if module.__name__.rpartition(".")[2] != device.type:
        return {"is_available": False, "device_count": 0}
    presence = {"is_available": True, "is_built": True, "device_count": (device.index or 0) + 1}
    return presence | dict.fromkeys(("synchronize", "empty_cache"))
