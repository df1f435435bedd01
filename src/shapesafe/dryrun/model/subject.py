"""The model and its loss, and how they come to be on fake tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from shapesafe.dryrun.checks.annotations import Annotations, Contracts
from shapesafe.dryrun.diagnosis.devices import sent_by_variable
from shapesafe.dryrun.fake.devices import CPU, is_accelerator, stand_in
from shapesafe.dryrun.model.isolation.snapshot import Snapshot
from shapesafe.dryrun.model.sharded import Shards
from shapesafe.dryrun.module_tree import ModuleTree
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import definition_of
from shapesafe.params import unwrap
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.containers import map_instances


@contextmanager
def built(
    factory: Callable[[], object], session: Session, contracts: Contracts
) -> Iterator[nn.Module]:
    """The factory's model, with fake tensors. A module that it borrows is given back unchanged."""

    def fake_of(tensor: Tensor) -> Tensor:
        return tensor if nn.parameter.is_lazy(tensor) else session.fake_of(tensor)

    borrowed = Snapshot()
    borrowed.add_captured(factory)
    try:
        with session, session.listening(Annotations(session, contracts)):
            for module in borrowed.modules:
                _replace_tensors(session, module, fake_of)
            model = factory()
            if isinstance(model, nn.Module) and any(
                id(t) in session.fakes for t in _tensors(model)
            ):
                # It came from a file, and `.to` has changed only the fakes of its tensors.
                borrowed.add(model)
                for module in model.modules():
                    _replace_tensors(session, module, fake_of)
        if not isinstance(model, nn.Module):
            name = getattr(factory, "__name__", "the factory")
            got = "None" if model is None else f"a {type(model).__name__}"
            raise NoModuleError(f"{name} returned {got}. Make it return the model, an nn.Module.")
        yield model
    finally:
        borrowed.restore()


def _tensors(model: nn.Module) -> Iterator[Tensor]:
    return chain(model.parameters(), model.buffers())


def _replace_tensors(
    session: Session, module: nn.Module, replacement: Callable[[Tensor], Tensor]
) -> None:
    for table in internals.tensor_tables(module):
        for name, tensor in list(table.items()):
            if tensor is not None and not session.owns(tensor):
                table[name] = replacement(tensor)


def _move(session: Session, module: nn.Module) -> None:
    """Call `to` only if a module overrides it: the parameters' fakes are on the device already."""
    if definition_of(module.to) or any(definition_of(internals.mover(m)) for m in module.modules()):
        module.to(session.target_device)


def _on_one_device(session: Session, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In place of a wrapper that spreads a batch over GPUs, and so moves it there."""
    spreads = isinstance(wrapper, nn.DataParallel) or wrapper.device_ids
    if spreads and is_accelerator(session.target):
        args, kwargs = map_instances(
            lambda t: t.to(session.target_device), (args, kwargs), (Tensor,)
        )
    return wrapper.module(*args, **kwargs)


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
    contracts: Contracts
    snapshot: Snapshot = field(default_factory=Snapshot)

    def __post_init__(self) -> None:
        self.snapshot.add(self.model)
        self._own = dict(self.snapshot.tensors)
        self.tree = ModuleTree(self.model)
        self.shards = Shards(self.model)
        self._contents = self.tree.contents()
        self.snapshot.add_batch(self.batch)
        self._in_batch = self.snapshot.tensors.keys() - self._own.keys()
        hooks = [hook for module in self.model.modules() for hook in internals.hooks_of(module)]
        known = len(self.snapshot.modules)
        for function in [self.loss, *hooks]:
            self.snapshot.add_captured(function)
        self._brought = self.snapshot.modules[known:] if self.loss is not None else []

    @cached_property
    def inner(self) -> nn.Module:
        return unwrap(self.model)

    def locate(self, session: Session, tensor: Tensor) -> torch.device | None:
        """Where a tensor from outside the run counts as being, if not where it is."""
        if id(tensor) in self._contents.registered:
            return session.target if self.moves or tensor.is_meta else None
        if id(tensor) in self._in_batch:
            return session.target if self.moves else None
        if id(tensor) in self._own:  # a plain attribute, which `.to` leaves behind
            block = getattr(tensor, "block", None)
            holding = self._contents.holding(tensor)
            was_sent = block.sent_to_cpu if block else holding and sent_by_variable(holding)
            return session.target if was_sent and session.cpu_is_fallback else None
        is_brought = self.loss is not None and (
            tensor in self.snapshot or not self._in_model(session)
        )
        return session.target if self.moves and (is_brought or session.cpu_is_fallback) else None

    @contextmanager
    def faked(self, session: Session) -> Iterator[None]:
        """Within this the modules hold fake tensors; afterwards they are as they were."""
        session.locate = lambda tensor: self.locate(session, tensor)
        session.is_input = self.snapshot.__contains__
        try:
            with session:
                yield
        finally:
            self.snapshot.restore()

    def install(self, session: Session, modules: list[nn.Module] | None = None) -> None:
        """Put fakes in the place of parameters and buffers."""
        for module in self.snapshot.modules if modules is None else modules:
            if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
                vars(module)["forward"] = partial(_on_one_device, session, module)
            _replace_tensors(session, module, lambda tensor: self._replacement(session, tensor))

    def move(self, session: Session) -> None:
        """Let the modules that move tensors of their own, or note their device, do so."""
        if self.moves:
            inner = {id(child) for module in self._brought for child in module.children()}
            for module in [self.inner, *(m for m in self._brought if id(m) not in inner)]:
                _move(session, module)

    def _in_model(self, session: Session) -> bool:
        return any(module in self.tree for module in session.modules)

    def protect(self, session: Session, module: nn.Module) -> None:
        """Snapshot and fake a module that runs though neither the model nor the loss names it."""
        if module not in self.snapshot and not any(map(session.owns, module.parameters())):
            known = len(self.snapshot.modules)
            self.snapshot.add(module)
            self.install(session, self.snapshot.modules[known:])
            if self.moves and self.loss is not None and not self._in_model(session):
                _move(session, module)

    def settle_lazy(self, session: Session) -> None:
        """Fake the lazy parameters, which the first forward pass has given their shapes."""
        self.install(session, list(self.model.modules()))

    def _replacement(self, session: Session, tensor: Tensor) -> Tensor:
        if not nn.parameter.is_lazy(tensor):
            return session.fake_of(tensor)
        if tensor not in self.snapshot:
            return tensor
        lazy: Any = type(tensor)
        with internals.really():
            fresh: Tensor = lazy(tensor.requires_grad, dtype=tensor.dtype)
            place = self.locate(session, tensor) or stand_in(tensor.device)
        session.placed[id(fresh)] = fresh, place
        return fresh
