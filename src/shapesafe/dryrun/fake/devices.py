"""Stand-ins for devices that need not be present.

Autograd aborts on a CUDA tensor in a build without CUDA. So torch itself sees `cpu:1`, `cpu:2` and
so on, and only the user's code sees the device that each stands for.
"""

from typing import Final

import torch

CPU: Final = torch.device("cpu")
_stand_ins: dict[torch.device, torch.device] = {}
_shown: dict[torch.device, torch.device] = {}


def stand_in(device: torch.device) -> torch.device:
    """What torch sees for this device. A stand-in is its own."""
    if device.type == "cpu":
        return device if device in _shown else CPU
    if device.index is None and device.type != "meta":
        device = torch.device(device.type, 0)
    if device not in _stand_ins:
        _stand_ins[device] = torch.device("cpu", len(_stand_ins) + 1)
        _shown[_stand_ins[device]] = device
    return _stand_ins[device]


def shown(place: torch.device) -> torch.device:
    """What the user sees for this stand-in."""
    return _shown.get(place, CPU)


def is_accelerator(place: torch.device) -> bool:
    return shown(place).type not in ("cpu", "meta")


def current_gpu() -> int:
    """Return the index that a bare `"cuda"` has in this process, without starting CUDA."""
    is_started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return torch.cuda.current_device() if is_started else 0
