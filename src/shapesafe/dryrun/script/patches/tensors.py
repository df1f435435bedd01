"""Makes parameters fake, and lets fakes work where torch's modes do not reach."""

import threading
from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor, nn

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.script.made_up import is_made_up_array
from shapesafe.dryrun.script.tensors.functions import ScriptFunctions
from shapesafe.dryrun.script.tensors.reading import shown
from shapesafe.dryrun.sites import current_site
from shapesafe.torch_compat import dryrun as internals, scripts

_LAZY: Final = (nn.UninitializedParameter, nn.UninitializedBuffer)


def _parameter(session: Any, original: Callable[..., Any]) -> Any:
    def new(cls: type, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        if cls is not nn.Parameter or type(data) not in (Tensor, nn.Parameter, FakeTensor):
            return original(cls, data, requires_grad)
        assert data is not None
        session.parameters += 1
        if not isinstance(data, FakeTensor):
            with internals.really():
                meta = torch.empty_like(data, device="meta")
            plain = meta if requires_grad else data.detach()
            data = session.imitate(plain, None if data.is_meta else torch.device("cpu"))
            data.block.origin = current_site()
        if requires_grad:
            data.block.values = None
        return original(cls, data, requires_grad)

    return staticmethod(new)


def _materialize(session: Any, original: Callable[..., Any]) -> Any:
    def materialize(lazy: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        device = device or vars(lazy).pop("device_later", None)
        real = torch.empty(shape, dtype=dtype or lazy.data.dtype, device=device)
        fake = session.make_fake(real).requires_grad_(lazy.requires_grad)
        fake.block.values, fake.block.born = None, 0  # An optimizer may already hold it.
        if isinstance(lazy, nn.Parameter):
            internals.mark_as_parameter(fake)
        scripts.become(lazy, fake)

    return materialize


def _from_numpy(session: Any, original: Callable[..., Any]) -> Any:
    def from_numpy(array: Any) -> Any:
        tensor = original(array)
        if session.has_made_up and is_made_up_array(array):
            session.make_up(tensor)
        return tensor

    return from_numpy


def _dispatch(session: Any, original: object) -> Any:
    def dispatch(operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return session.dispatch.__torch_dispatch__(operator, types, args, kwargs)

    return classmethod(lambda cls, *args, **kwargs: dispatch(*args, **kwargs))


def _printing(session: Any, original: object) -> Any:
    return lambda tensor: shown(session.inventor, tensor)


def _thread_start(session: Any, original: Callable[..., Any]) -> Any:
    def start(thread: threading.Thread) -> None:
        run = thread.run

        def run_on_the_machine() -> None:
            with ScriptFunctions(session):
                run()

        vars(thread)["run"] = run_on_the_machine
        original(thread)

    return start


def _clearing_casts(session: Any, original: Callable[[], None]) -> Any:
    def clear_autocast_cache() -> None:
        session.casts.clear()
        original()

    return clear_autocast_cache


ROWS: Final[list[Row]] = [
    Patch(nn.Parameter, "__new__", _parameter),
    *(Patch(lazy, "materialize", _materialize) for lazy in _LAZY),
    Patch(torch, "from_numpy", _from_numpy),
    Patch(torch, "clear_autocast_cache", _clearing_casts),
    Patch(FakeTensor, "__torch_dispatch__", _dispatch),
    Patch(FakeTensor, "__repr__", _printing),
    Patch(threading.Thread, "start", _thread_start),
]
