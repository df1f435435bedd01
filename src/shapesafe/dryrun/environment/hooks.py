"""torch's global hooks on modules and optimizers, as events."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from shapesafe.dryrun.fake.machine import Machine
from shapesafe.torch_compat import dryrun as internals


@contextmanager
def module_events(machine: Machine) -> Iterator[None]:
    def before(module: nn.Module, args: Any) -> None:
        if machine.is_here():
            machine.modules.append(module)
            for notify in machine.handlers.module_call:
                notify(module, args)

    def after(module: nn.Module, args: Any, result: Any) -> None:
        if machine.is_here() and machine.modules:
            machine.modules.pop()
            for notify in machine.handlers.module_return:
                notify(module, result)

    with register_module_forward_pre_hook(before), internals.after_every_module(after):
        yield


@contextmanager
def optimizer_events(machine: Machine) -> Iterator[None]:
    def before(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        for notify in machine.handlers.before_step if machine.is_here() else ():
            notify(optimizer)

    def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        for notify in machine.handlers.after_step if machine.is_here() else ():
            notify(optimizer)

    with register_optimizer_step_pre_hook(before), register_optimizer_step_post_hook(after):
        yield
