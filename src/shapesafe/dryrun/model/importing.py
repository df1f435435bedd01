"""Imports a user's file as a machine with a GPU would."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from shapesafe.dryrun.environment import entered, standard_table
from shapesafe.dryrun.fake.devices import CPU, stand_in
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.session import Session
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.containers import tensors_in


@contextmanager
def importing_for(device: torch.device | None) -> Iterator[Session]:
    """CUDA seems present, and what is sent there becomes fake. Everything else stays real,
    because a file may load and prepare data when it is imported."""
    session = Session(stand_in(device or CPU))
    with ExitStack() as stack:
        if device is not None and device.type == "cuda":
            table = standard_table(session.target)
            lasting = {name: table[name] for name in ("cuda", "loading", "transformers")}
            stack.enter_context(entered(lasting, session))
            session.patches = dict.fromkeys(lasting, ())
            stack.enter_context(_FakeOnGpu(session))
        yield session


class _FakeOnGpu(TorchFunctionMode):
    def __init__(self, session: Session) -> None:
        self._session = session

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is internals.can_share_data:
            # `Module.to` must replace a real parameter: it cannot be given fake data.
            return isinstance(args[0], FakeTensor) == isinstance(args[1], FakeTensor)
        named = kwargs.get("device") or internals.default_device_for(function)
        devices = [named, *(args[1:2] if function is Tensor.to else ())]
        is_sent = function is Tensor.cuda or any(str(d).startswith("cuda") for d in devices)
        if function in (torch.device, internals.parse_to) or not (
            is_sent or _has_fake([*args, *kwargs.values()])
        ):
            return function(*args, **kwargs)
        with self._session:
            return function(*args, **kwargs)


def _has_fake(arguments: object) -> bool:
    return any(isinstance(tensor, FakeTensor) for tensor in tensors_in(arguments))
