"""Notes what each of the model's layers returned, for the report's table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.model.subject import Subject
from shapesafe.dryrun.session import Session
from shapesafe.torch_compat import dryrun as internals


@dataclass
class LayerCall:
    """A module's first call."""

    kind: str
    outputs: tuple[Spec, ...] = ()
    parameters: int = 0


class Layers(Listener):
    def __init__(self, session: Session, subject: Subject) -> None:
        self._session, self._subject, self._tree = session, subject, subject.tree
        self.calls: dict[str, LayerCall] = {}
        self.recording = True

    def module_call(self, module: nn.Module, args: Sequence[Any]) -> None:
        if module not in self._tree:
            self._subject.protect(self._session, module)
        elif self.recording:
            self.calls.setdefault(self._tree.name(module), LayerCall(type(module).__name__))

    def module_return(self, module: nn.Module, result: Any) -> None:
        call = self._call_of(module) if self.recording else None
        if call is not None and not call.outputs:
            call.outputs = tuple(tensor.spec for tensor in fakes_in(result))

    def count_parameters(self) -> None:
        with internals.no_torch_function():
            for module in self._subject.model.modules():
                if call := self._call_of(module):
                    shaped = (p for p in module.parameters() if not nn.parameter.is_lazy(p))
                    call.parameters = sum(parameter.numel() for parameter in shaped)

    def _call_of(self, module: nn.Module) -> LayerCall | None:
        return self.calls.get(self._tree.name(module)) if module in self._tree else None
