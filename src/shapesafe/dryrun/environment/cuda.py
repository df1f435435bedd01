"""Makes CUDA seem present to the user's code."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from types import ModuleType
from typing import Any, Final, NoReturn

import torch
from torch import Tensor

from shapesafe.dryrun.environment import other_gpus
from shapesafe.dryrun.environment.patches import Patch, Row, replaced
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.fake.generators import FakeGenerator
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
    """A stream or an event: with no work queued, there is nothing to do."""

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
TENSOR_CLASSES: Final = {
    name: _TensorClass(name, (), {"__module__": "torch.cuda", "on_cpu": getattr(torch, name)})
    for kind in "Float Double Half BFloat16 Long Int Short Char Byte Bool".split()  # noqa: SIM905
    for name in [f"{kind}Tensor"]
}


_CHOOSERS: Final = ((torch.cuda, "set_device"), (torch.accelerator, "set_device_index"))
# What functions return, whoever calls them. On a machine with a GPU, each would start CUDA.
_ANSWERS: Final[dict[ModuleType, dict[str, object]]] = {
    torch.cuda: {
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_device_capability": (_GPU.major, _GPU.minor),
        "get_device_properties": _GPU,
        "mem_get_info": (_GPU.total_memory, _GPU.total_memory),
        **dict.fromkeys(("synchronize", "empty_cache", "reset_peak_memory_stats")),
        **dict.fromkeys(("get_rng_state", "set_rng_state")),
    },
    torch.accelerator: {"synchronize": None},
    torch.cuda.nvtx: dict.fromkeys(("range_push", "range_pop", "mark")),
}


class _GeneratorClass(type):
    """Of what stands for `torch.Generator`, which libraries may import and keep."""

    machine: Machine | None

    def __call__(cls, device: Any = "cpu") -> Any:
        is_running = cls.machine is not None and cls.machine.is_here()
        if not is_running or torch.device(device).type != "cuda":
            return internals.Generator(device)
        return FakeGenerator.on(torch.device(device))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, internals.Generator)


@contextmanager
def generators(machine: Machine) -> Iterator[None]:
    cls = _GeneratorClass("Generator", (), {"__module__": "torch", "machine": machine})
    try:
        with replaced(torch, "Generator", cls):
            yield
    finally:
        cls.machine = None


@lru_cache(maxsize=8)
def rows(device: torch.device) -> tuple[Row, ...]:
    """Answer as a machine with this GPU would, whether or not this machine has one.

    Libraries, which would call the driver or keep the answer, are told the truth about that.
    """
    modules = (torch.cuda, torch.accelerator, torch.version, torch.backends.cudnn)
    return (
        *(
            Patch(module, "__class__", partial(_answering_users, module, device))
            for module in (*modules, *(() if device.type == "cuda" else other_gpus.MODULES))
        ),
        *(
            Patch(module, name, partial(_answering, answer))
            for module, answers in _ANSWERS.items()
            for name, answer in answers.items()
            if hasattr(module, name)
        ),
        *(Patch(module, name, _choosing) for module, name in _CHOOSERS if hasattr(module, name)),
        *(Patch.to(*probe) for probe in internals.cuda_probes()),
        Patch(*internals.CUDA_START, _never_starting),
        generators,
    )


def _for_users(module: ModuleType, device: torch.device, machine: Machine) -> dict[str, object]:
    """Members that only the user's code is given."""
    if device.type != "cuda" and module is not torch.accelerator:
        answers = other_gpus.answers(module, device)
        return _giving(**{name: answers[name] for name in answers if hasattr(module, name)})
    if module is torch.version:
        return {"cuda": "13.0"}
    if module is torch.backends.cudnn:
        return _giving(is_available=True, version=91_000)
    members = _giving(is_available=True, device_count=(device.index or 0) + 1)
    if module is torch.accelerator:
        members |= _giving(current_accelerator=torch.device(device.type))
        return members | {"current_device_index": lambda: machine.gpu}
    markers = dict.fromkeys(
        ("Stream", "Event", "stream", "current_stream", "default_stream"), _Marker
    )
    members |= {"current_device": lambda: machine.gpu, "device": partial(_on_gpu, machine)}
    return members | markers | TENSOR_CLASSES


def _never_starting(machine: Machine, start: Callable[[], None]) -> Callable[[], None]:
    """Starting CUDA takes memory on the GPU. Fail as a build without CUDA does."""

    def refuse() -> None:
        if machine.is_here() and not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            raise AssertionError("Cannot initialize CUDA in a dry run")
        start()

    return refuse


def _choose(machine: Machine, device: Any) -> None:
    if not isinstance(device, int | None):
        device = torch.device(device)
        device = device.index if device.type == "cuda" else None
    if device is not None and device >= 0:
        machine.gpu = device


@contextmanager
def _on_gpu(machine: Machine, device: Any) -> Iterator[None]:
    before = machine.gpu
    try:
        _choose(machine, device)
        yield
    finally:
        machine.gpu = before


def _choosing(machine: Machine, truth: Callable[[Any], None]) -> Callable[[Any], None]:
    return lambda device: _choose(machine, device) if machine.is_here() else truth(device)


def _giving(**answers: object) -> dict[str, object]:
    return {name: partial(_constant, answer) for name, answer in answers.items()}


def _constant(answer: object, /, *args: object, **kwargs: object) -> object:
    return answer


def _answering_users(module: ModuleType, device: torch.device, machine: Machine, cls: type) -> type:
    """A class for the module, so that a library that is being imported keeps the true members."""
    members, thread = _for_users(module, device, machine), threading.get_ident()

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
