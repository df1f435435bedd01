"""Answers the script's and its libraries' questions as a machine with GPUs would."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, Final, Self

import torch
import torch.cuda.nccl
from torch import Tensor

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.environment.cuda import TENSOR_CLASSES, generators
from shapesafe.dryrun.fake.devices import stand_in
from shapesafe.dryrun.fake.generators import FakeGenerator
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.gpus import Gpu
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.torch_compat import dryrun as internals, scripts

# The rest of torch would go on to call the driver, and is told that there is no GPU.
_TORCH_THAT_SEES_CUDA: Final = ("torch.amp", "torch.cuda.amp", "torch.nn.parallel.data_parallel")
_WITHOUT_EFFECT: Final = (
    *("synchronize", "init", "ipc_collect", "set_stream", "set_sync_debug_mode"),
    *("manual_seed", "manual_seed_all", "seed", "seed_all", "set_per_process_memory_fraction"),
    "reset_accumulated_memory_stats",
)


class _Marker(nullcontext[None]):
    """A stream or an event. With no work queued there is nothing to wait for."""

    cuda_stream = priority = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def _nothing(self, *args: object, **kwargs: object) -> None:
        pass

    record = wait = wait_event = wait_stream = synchronize = _nothing

    def record_event(self, event: object = None) -> Self:
        return self

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> float:
        return 1.0


class _Properties(SimpleNamespace):
    """A class of ours, so that an attribute which it lacks is no error of the script's."""


class _Cuda:
    """Each public method stands for the function of `torch.cuda` with its name."""

    def __init__(self, session: ScriptSession, gpu: Gpu) -> None:
        self._session, self._gpu = session, gpu

    def is_available(self) -> bool:
        return True

    is_initialized = is_available

    def device_count(self) -> int:
        return self._session.gpus

    def current_device(self) -> int:
        return self._session.gpu

    def set_device(self, device: Any) -> None:
        index = device if isinstance(device, int) else torch.device(device).index
        if index is None:
            raise ValueError(f"Expected a torch.device with a specified index, but got {device}")
        if index >= self._session.gpus:
            raise RuntimeError(f"there is no GPU {index}, with --gpus {self._session.gpus}")
        if index >= 0:
            self._session.gpu = index
            if not self._session.ledger.peak:  # Memory is counted on the GPU that is used first.
                place = stand_in(torch.device("cuda", index))
                self._session.ledger.place = self._session.target = place

    @contextmanager
    def device(self, device: Any) -> Iterator[None]:
        before = self._session.gpu
        if device is not None and (
            isinstance(device, int) or torch.device(device).index is not None
        ):
            self.set_device(device)
        try:
            yield
        finally:
            self._session.gpu = before

    def is_bf16_supported(self, including_emulation: bool = True) -> bool:
        return including_emulation or self._gpu.capability >= (8, 0)

    def is_current_stream_capturing(self) -> bool:
        return False

    def get_device_name(self, device: Any = None) -> str:
        return self._gpu.name

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return self._gpu.capability

    def get_arch_list(self) -> list[str]:
        return ["sm_{}{}".format(*self._gpu.capability)]

    def get_device_properties(self, device: Any = None) -> object:
        major, minor = self._gpu.capability
        return _Properties(
            name=self._gpu.name,
            major=major,
            minor=minor,
            total_memory=self._gpu.memory,
            multi_processor_count=self._gpu.processors,
            warp_size=32,
            max_threads_per_multi_processor=2048,
            L2_cache_size=40 << 20,
            uuid="00000000-0000-0000-0000-000000000000",
        )

    def memory_allocated(self, device: Any = None) -> int:
        return self._session.ledger.used

    def max_memory_allocated(self, device: Any = None) -> int:
        return self._session.ledger.recent_peak

    def memory_reserved(self, device: Any = None) -> int:
        return self._session.ledger.allocator.reserved

    def max_memory_reserved(self, device: Any = None) -> int:
        return self._session.ledger.allocator.recent_peak

    memory_cached, max_memory_cached = memory_reserved, max_memory_reserved

    def empty_cache(self) -> None:
        self._session.ledger.empty_cache()

    def reset_peak_memory_stats(self, device: Any = None) -> None:
        ledger = self._session.ledger
        ledger.recent_peak, ledger.allocator.recent_peak = ledger.used, ledger.allocator.reserved

    reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats

    def mem_get_info(self, device: Any = None) -> tuple[int, int]:
        gpu = self._gpu
        return max(gpu.memory - gpu.context - self.memory_reserved(), 0), gpu.memory

    def memory_stats(self, device: Any = None) -> dict[str, int]:
        used = self.memory_allocated(), self.max_memory_allocated()
        figures = dict.fromkeys(("allocated", "active", "requested"), used)
        figures["reserved"] = self.memory_reserved(), self.max_memory_reserved()
        stats = {
            f"{kind}_bytes.all.{when}": size
            for kind, sizes in figures.items()
            for when, size in zip(("current", "peak"), sizes, strict=True)
        }
        return defaultdict(int, stats)

    def memory_summary(self, device: Any = None, abbreviated: bool = False) -> str:
        return (
            f"{self.memory_allocated():,} bytes allocated, {self.max_memory_allocated():,} at most"
        )

    def utilization(self, device: Any = None) -> int:
        return 100

    def initial_seed(self) -> int:
        return torch.initial_seed()

    def get_rng_state(self, device: Any = "cuda") -> Tensor:
        return torch.zeros(16, dtype=torch.uint8, device="cpu")

    def get_rng_state_all(self) -> list[Tensor]:
        return [self.get_rng_state() for _ in range(self._session.gpus)]

    def set_rng_state(self, new_state: Tensor, device: Any = "cuda") -> None:
        _require_state(new_state)

    def set_rng_state_all(self, new_states: list[Tensor]) -> None:
        for state in new_states:
            _require_state(state)


def _require_state(state: Any) -> None:
    if state.device.type != "cpu" or state.dtype != torch.uint8 or _is_on_gpu(state):
        raise TypeError("RNG state must be a torch.ByteTensor on the CPU. Call .cpu() on it")


def _is_on_gpu(tensor: object) -> bool:
    return isinstance(tensor, FakeTensor) and tensor.spec.on_accelerator


def _setting_state(session: object, original: Callable[[Tensor], None]) -> Any:
    def set_rng_state(new_state: Tensor) -> None:
        _require_state(new_state)
        if not isinstance(new_state, FakeTensor):
            original(new_state)

    return set_rng_state


def _outside_torch(answer: Callable[..., Any], session: object, truth: Callable[..., Any]) -> Any:
    @functools.wraps(truth, updated=())
    def respond(*args: Any, **kwargs: Any) -> Any:
        asker = sys._getframe(1).f_globals.get("__name__") or ""
        is_torch = asker.partition(".")[0] == "torch" and not asker.startswith(
            _TORCH_THAT_SEES_CUDA
        )
        return (truth if is_torch else answer)(*args, **kwargs)

    return respond


def _giving(value: object) -> Callable[..., object]:
    return lambda *args, **kwargs: value


# torch would count them by the variable as the script sees it, and not as the driver does.
NO_REAL_GPUS: Final = Patch.to(torch.cuda, "device_count", _giving(0))


def rows(session: ScriptSession, gpu: Gpu) -> list[Row]:
    cuda = _Cuda(session, gpu)
    answers = {name: getattr(cuda, name) for name in dir(cuda) if not name.startswith("_")}
    presence = {
        name: answers.pop(name) for name in ("is_available", "is_initialized", "device_count")
    }
    answers |= dict.fromkeys(_WITHOUT_EFFECT, _giving(None))
    markers = ("Stream", "Event", "stream", "current_stream", "default_stream", "device_of")
    answers |= dict.fromkeys(markers, _Marker) | TENSOR_CLASSES
    answers["default_generators"] = tuple(
        FakeGenerator.on(torch.device("cuda", index)) for index in range(session.gpus)
    )
    accelerator = presence | {
        "current_accelerator": _giving(torch.device("cuda")),
        "current_device_index": cuda.current_device,
        "set_device_index": cuda.set_device,
        **{n: answers[n] for n in answers if "memory" in n or n in ("synchronize", "empty_cache")},
    }
    by_caller: dict[Any, dict[str, Any]] = {
        torch.cuda: presence,
        torch.accelerator: accelerator,
        torch.backends.cudnn: {"is_available": _giving(True), "version": _giving(91_000)},
        torch.backends.cuda: {"is_built": _giving(True)},
    }
    for_all: dict[Any, dict[str, Any]] = {
        **dict.fromkeys((torch.cuda, torch.cuda.random, torch.cuda.memory), answers),
        torch.cuda.nvtx: dict.fromkeys(("range_push", "range_pop", "mark"), _giving(None)),
        torch.cuda.nccl: {"version": _giving((2, 27, 3))},
        torch.version: {"cuda": torch.version.cuda or "12.8"},
    }
    return [
        *(
            Patch(module, name, functools.partial(_outside_torch, answer))
            for module, members in by_caller.items()
            for name, answer in members.items()
            if hasattr(module, name)
        ),
        *(
            Patch.to(module, name, answer)
            for module, members in for_all.items()
            for name, answer in members.items()
            if hasattr(module, name)
        ),
        *(Patch(module, "set_rng_state", _setting_state) for module in (torch, torch.random)),
        generators,
        *(Patch.to(*probe) for probe in internals.cuda_probes()),
        *(Patch.to(*row) for row in scripts.capturable_on_stand_ins()),
    ]
