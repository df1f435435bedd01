"""The model and its loss, and how they come to be on fake tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from shapesafe.dryrun.annotations import AnnotationChecker
from shapesafe.dryrun.fake import internals
from shapesafe.dryrun.fake.devices import CPU, stand_in
from shapesafe.dryrun.fake.machine import running
from shapesafe.dryrun.fake.run import Run
from shapesafe.dryrun.isolation import Holding, Snapshot, global_state_kept
from shapesafe.dryrun.sites import Site, assignment_of
from shapesafe.params import named_modules, unwrap


@contextmanager
def built(
    factory: Callable[[], object], run: Run, checker: AnnotationChecker
) -> Iterator[nn.Module]:
    """The factory's model, with fake tensors. A module that it borrows is given back unchanged."""

    def twin(tensor: Tensor) -> Tensor:
        return tensor if nn.parameter.is_lazy(tensor) else run.twin(tensor)

    borrowed = Snapshot()
    borrowed.add_captured(factory)
    try:
        with global_state_kept(), running(run), checker.watching():
            for module in borrowed.modules:
                _replace_tensors(run, module, twin)
            model = factory()
            if isinstance(model, nn.Module) and any(id(t) in run.twins for t in _tensors(model)):
                # It came from a file, and `.to` has changed only the twins of its tensors.
                borrowed.add(model)
                for module in model.modules():
                    _replace_tensors(run, module, twin)
        if not isinstance(model, nn.Module):
            name = getattr(factory, "__name__", "the factory")
            got = "None" if model is None else f"a {type(model).__name__}"
            raise NoModuleError(f"{name} returned {got}. Make it return the model, an nn.Module.")
        yield model
    finally:
        borrowed.restore()


def _tensors(model: nn.Module) -> Iterator[Tensor]:
    return chain(model.parameters(), model.buffers())


def _replace_tensors(run: Run, module: nn.Module, replacement: Callable[[Tensor], Tensor]) -> None:
    for table in internals.tensor_tables(module):
        for name, tensor in list(table.items()):
            if tensor is not None and not run.owns(tensor):
                table[name] = replacement(tensor)


class NoModuleError(TypeError):
    """The factory built no model."""


def device_of(model: nn.Module) -> torch.device:
    """Where the model is. One on the meta device has yet to be put somewhere."""
    devices = (tensor.device for tensor in _tensors(model))
    return next((device for device in devices if device.type != "meta"), CPU)


@dataclass(eq=False)
class Subject:
    model: nn.Module
    """As it was given, with any wrappers."""
    loss: Callable[..., Any] | None
    batch: tuple[object, ...]
    moves: bool
    """Whether a device was asked for. If not, each tensor stays where it is."""
    checker: AnnotationChecker
    snapshot: Snapshot = field(default_factory=Snapshot)

    def __post_init__(self) -> None:
        self.snapshot.add(self.model)
        self._own = dict(self.snapshot.tensors)
        self.registered = {
            id(tensor)
            for module in self.model.modules()
            for table in internals.tensor_tables(module)
            for tensor in table.values()
        }
        self.snapshot.add_batch(self.batch)
        self._in_batch = self.snapshot.tensors.keys() - self._own.keys()
        hooks = [hook for module in self.model.modules() for hook in internals.hooks_of(module)]
        for function in [self.loss, *hooks]:
            self.snapshot.add_captured(function)

    @cached_property
    def inner(self) -> nn.Module:
        return unwrap(self.model)

    @cached_property
    def names(self) -> dict[int, str]:
        """The path of each module, by its `id`."""
        return {id(module): name for name, module in reversed(list(named_modules(self.model)))}

    def holding(self, tensor: Tensor) -> Holding | None:
        """How the model holds this tensor, if it does."""
        return self._own.get(id(tensor), (None, None))[1]

    def sent_to_cpu(self, tensor: Tensor) -> Site | None:
        """The line that put a plain attribute on a device that some variable names."""
        holding = self.holding(tensor)
        site = holding and assignment_of(holding.owner, holding.attribute)
        return site if site is not None and site.names_a_device() else None

    def locate(self, run: Run, tensor: Tensor) -> torch.device | None:
        """Where a tensor from outside the run counts as being, if not where it is."""
        if id(tensor) in self.registered:
            return run.target if self.moves or tensor.is_meta else None
        if id(tensor) in self._in_batch:
            return run.target if self.moves else None
        if id(tensor) in self._own:  # a plain attribute, which `.to` leaves behind
            block = getattr(tensor, "block", None)
            was_sent = block.sent_to_cpu if block else self.sent_to_cpu(tensor)
            return run.target if was_sent and run.cpu_is_fallback else None
        in_model = any(id(module) in self.names for module in run.modules)
        is_brought = self.loss is not None and (tensor in self.snapshot or not in_model)
        return run.target if self.moves and (is_brought or run.cpu_is_fallback) else None

    @contextmanager
    def faked(self, run: Run) -> Iterator[None]:
        """Within this the modules hold fake tensors; afterwards they are as they were."""
        run.locate = lambda tensor: self.locate(run, tensor)
        try:
            with global_state_kept(), running(run):
                yield
        finally:
            self.snapshot.restore()

    def install(self, run: Run, modules: list[nn.Module] | None = None) -> None:
        """Put twins in the place of parameters and buffers."""
        for module in self.snapshot.modules if modules is None else modules:
            if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
                vars(module)["forward"] = module.module  # one process, one device
            _replace_tensors(run, module, lambda tensor: self._replacement(run, tensor))

    def meet(self, run: Run, module: nn.Module) -> None:
        """Protect a module that is called though neither the model nor the loss names it."""
        if module not in self.snapshot and not any(map(run.owns, module.parameters())):
            known = len(self.snapshot.modules)
            self.snapshot.add(module)
            self.install(run, self.snapshot.modules[known:])

    def settle_lazy(self, run: Run) -> None:
        """Lazy parameters have their shapes after the first forward."""
        self.install(run, list(self.model.modules()))

    def _replacement(self, run: Run, tensor: Tensor) -> Tensor:
        if not nn.parameter.is_lazy(tensor):
            return run.twin(tensor)
        if tensor not in self.snapshot:
            return tensor
        lazy: Any = type(tensor)
        with internals.really():
            fresh: Tensor = lazy(tensor.requires_grad, dtype=tensor.dtype)
            place = self.locate(run, tensor) or stand_in(tensor.device)
        run.placed[id(fresh)] = fresh, place
        return fresh
