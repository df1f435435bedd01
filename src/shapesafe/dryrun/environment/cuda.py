"""Makes CUDA seem present to the user's code."""

import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from types import ModuleType
from typing import Any, Final, NoReturn

import torch
from torch import Tensor

from shapesafe.dryrun.environment.patches import Patch, Row
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.sites import Owner, owner_of
from shapesafe.torch_compat import dryrun as internals


class _Properties:
    """What code that chooses its kernels by the GPU is told, where there is none to ask."""

    name = "preflight"
    major, minor = 9, 0
    total_memory = 80 << 30
    multi_processor_count = 132
    clock_rate, memory_clock_rate, memory_bus_width = 1_980_000, 2_619_000, 5120

    def __getattr__(self, name: str) -> NoReturn:
        raise Undecidable(f"it asks for the GPU's {name}")


class _Marker(nullcontext[None]):
    """A stream, an event or the choice of a device: with no work queued, there is nothing to do."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def _nothing(self, *args: object, **kwargs: object) -> None:
        pass

    record = wait = wait_event = wait_stream = synchronize = _nothing

    def elapsed_time(self, end: object) -> float:
        return 1.0

    def __getattr__(self, name: str) -> NoReturn:
        raise Undecidable(f"it asks a stream or an event for its {name}")


class _TensorClass(type):
    """Of `torch.cuda.FloatTensor` and its kin, which a build without CUDA cannot call."""

    on_cpu: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.on_cpu(*args).cuda(kwargs.get("device"))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.is_cuda and value.dtype == cls.on_cpu.dtype


_GPU: Final = _Properties()
_TENSOR_CLASSES: Final = {
    name: _TensorClass(name, (), {"__module__": "torch.cuda", "on_cpu": getattr(torch, name)})
    for kind in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Byte", "Bool")
    for name in [f"{kind}Tensor"]
}


@lru_cache(maxsize=8)
def rows(device: torch.device) -> tuple[Row, ...]:
    """Answer as a machine with this GPU would. Libraries, which would call the driver, are told
    the truth about whether there is one."""
    return (
        *(
            Patch(module, "__class__", partial(_answering_users, members))
            for module, members in _for_users(device).items()
        ),
        *(
            Patch(module, name, partial(_answering, answer))
            for module, answers in _for_all().items()
            for name, answer in answers.items()
        ),
        *(Patch.to(*probe) for probe in internals.cuda_probes()),
    )


def _for_users(device: torch.device) -> dict[ModuleType, dict[str, object]]:
    """Members that only the user's code is given."""
    index = device.index or 0
    presence = _giving(is_available=True, device_count=index + 1)
    current = _giving(current_device_index=index, current_accelerator=torch.device(device.type))
    members: dict[ModuleType, dict[str, object]] = {
        torch.cuda: presence | _giving(current_device=index),
        torch.accelerator: presence | current,
    }
    if not torch.cuda.is_available():
        markers = ("Stream", "Event", "stream", "current_stream", "default_stream", "device")
        members[torch.cuda] |= dict.fromkeys(markers, _Marker) | _TENSOR_CLASSES
        members[torch.version] = {"cuda": "13.0"}
        members[torch.backends.cudnn] = _giving(is_available=True, version=91_000)
    return members


def _for_all() -> dict[ModuleType, dict[str, object]]:
    """What functions return, whoever calls them."""
    answers: dict[ModuleType, dict[str, object]] = {
        torch.cuda: {"is_bf16_supported": True, "synchronize": None, "set_device": None},
        torch.accelerator: {"synchronize": None, "set_device_index": None},
    }
    if not torch.cuda.is_available():
        answers[torch.cuda.nvtx] = dict.fromkeys(("range_push", "range_pop", "mark"))
        answers[torch.cuda] |= {
            "get_device_capability": (_GPU.major, _GPU.minor),
            "get_device_properties": _GPU,
            "mem_get_info": (_GPU.total_memory, _GPU.total_memory),
            **dict.fromkeys(("reset_peak_memory_stats", "get_rng_state", "set_rng_state")),
        }
    return answers


def _giving(**answers: object) -> dict[str, object]:
    return {name: partial(_constant, answer) for name, answer in answers.items()}


def _constant(answer: object, /, *args: object, **kwargs: object) -> object:
    return answer


def _answering_users(members: dict[str, object], machine: Machine, cls: type) -> type:
    """A class for the module, so that a library that is being imported keeps the true members."""
    thread = threading.get_ident()

    def look_up(self: ModuleType, name: str) -> Any:
        if name in members and threading.get_ident() == thread:
            asker = sys._getframe(1).f_code.co_filename
            if owner_of(asker) is Owner.USER:
                return members[name]
        return ModuleType.__getattribute__(self, name)

    return type("module", (cls,), {"__getattribute__": look_up})


def _answering(answer: object, machine: Machine, truth: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.get_ident()

    def respond(*args: Any, **kwargs: Any) -> Any:
        return answer if threading.get_ident() == thread else truth(*args, **kwargs)

    return respond
