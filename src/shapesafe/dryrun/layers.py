"""Follows the calls of modules: which is running, and what each returned."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import nn
from torch.nn.modules import module as hooks

from shapesafe.dryrun.fake import internals
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.run import Run
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.subject import Subject


@dataclass
class LayerCall:
    """A module's first call."""

    kind: str
    outputs: tuple[Spec, ...] = ()
    parameters: int = 0


class Layers:
    def __init__(self, run: Run, subject: Subject) -> None:
        self._run, self._subject = run, subject
        self.calls: dict[str, LayerCall] = {}
        self.recording = True

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            hooks.register_module_forward_pre_hook(self._before),
            internals.after_every_module(self._after),
        ):
            yield

    def _before(self, module: nn.Module, args: object) -> None:
        if not self._run.is_here():
            return
        self._run.modules.append(module)
        name = self._subject.names.get(id(module))
        if name is None:
            self._subject.meet(self._run, module)
        elif self.recording:
            self.calls.setdefault(name, LayerCall(type(module).__name__))

    def _after(self, module: nn.Module, args: object, result: object) -> None:
        if not self._run.is_here() or not self._run.modules:
            return
        self._run.modules.pop()
        call = self.calls.get(self._subject.names.get(id(module), "?")) if self.recording else None
        if call is not None and not call.outputs:
            call.outputs = tuple(tensor.spec for tensor in fakes_in(result))

    def count_parameters(self) -> None:
        with internals.no_torch_function():
            for module in self._subject.model.modules():
                if call := self.calls.get(self._subject.names.get(id(module), "?")):
                    shaped = (p for p in module.parameters() if not nn.parameter.is_lazy(p))
                    call.parameters = sum(parameter.numel() for parameter in shaped)
