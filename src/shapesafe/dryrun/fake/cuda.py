"""Makes CUDA seem present to the user's code."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import torch

from shapesafe.dryrun.fake import internals
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.sites import Owner, caller, owner_of


class _Properties:
    """What code that chooses its kernels by the GPU is told, where there is none to ask."""

    name = "preflight"
    major, minor = 9, 0
    total_memory = 80 << 30
    multi_processor_count = 132
    clock_rate, memory_clock_rate, memory_bus_width = 1_980_000, 2_619_000, 5120

    def __getattr__(self, name: str) -> NoReturn:
        raise Undecidable(f"it asks for the GPU's {name}")


_GPU = _Properties()


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    try:
        setattr(owner, name, value)
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def seemingly_present(device: torch.device) -> Iterator[None]:
    """Answer as a machine with this GPU would. Libraries, which would call the driver, are told
    the truth about whether there is one."""
    index = device.index or 0
    for_users = {"is_available": True, "device_count": index + 1, "current_device": index}
    for_all: dict[str, object] = {
        "is_bf16_supported": True,
        "synchronize": None,
        "set_device": None,
    }
    if not torch.cuda.is_available():
        for_all |= {
            "get_device_capability": (_GPU.major, _GPU.minor),
            "get_device_properties": _GPU,
        }
    with ExitStack() as stack:
        for name, answer in (for_users | for_all).items():
            pretence = _pretence(getattr(torch.cuda, name), answer, name in for_users)
            stack.enter_context(replaced(torch.cuda, name, pretence))
        for owner, name, value in internals.cuda_probes():
            stack.enter_context(replaced(owner, name, value))
        yield


def _pretence(truth: Callable[..., Any], answer: object, users_only: bool) -> Callable[..., Any]:
    thread = threading.get_ident()

    def pretence(*args: Any, **kwargs: Any) -> Any:
        is_user = owner_of(caller().f_code.co_filename) is Owner.USER
        if threading.get_ident() == thread and (is_user or not users_only):
            return answer
        return truth(*args, **kwargs)

    return pretence
