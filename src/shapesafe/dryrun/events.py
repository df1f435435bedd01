"""What happens in a session, as methods that a listener overrides."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from shapesafe.dryrun.fake.inference import Outcome
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.sites import Site


@dataclass(eq=False)
class Backward:
    """One backward pass, whoever started it."""

    roots: Sequence[Tensor]
    accumulates: bool
    """Whether it fills `.grad`, which `torch.autograd.grad` does not."""
    site: Site | None
    leaves: list[Tensor] = field(default_factory=list)
    node: int | None = None
    """The number of the autograd node that began last."""


class Listener:
    """Only the methods that a subclass overrides are called, and only in the session's thread."""

    def active(self) -> AbstractContextManager[object]:
        """Entered for as long as it listens."""
        return nullcontext()

    def function(
        self, function: object, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        """A torch function or tensor method has returned. This is above autograd."""

    def operator(
        self, outcome: Outcome, operands: Sequence[FakeTensor], outputs: Sequence[FakeTensor]
    ) -> None:
        """An operator has returned, below autograd. Not one whose result's size needs values."""

    def value_read(self, function: object, tensor: FakeTensor, value: object) -> None:
        """`.item()`, `bool()`, `.tolist()` or the like has taken `value` into Python."""

    def module_call(self, module: nn.Module, args: Sequence[Any]) -> None:
        """A module is about to run."""

    def module_return(self, module: nn.Module, result: Any) -> None:
        """A module has returned. If it raised, `result` is None."""

    def before_backward(self, backward: Backward) -> None:
        """A backward pass is about to run."""

    def after_backward(self, backward: Backward) -> None:
        """A backward pass has succeeded."""

    def backward_failed(self, backward: Backward, error: Exception) -> None:
        """A backward pass is raising `error`."""

    def before_step(self, optimizer: Optimizer) -> None:
        """An optimizer's `step` is about to run."""

    def after_step(self, optimizer: Optimizer) -> None:
        """An optimizer's `step` has returned."""


class Handlers:
    """The listeners' methods, by event. An event with none costs an empty loop."""

    def __init__(self, listeners: Iterable[Listener] = ()) -> None:
        self.listeners = tuple(listeners)
        self.function = self._of("function")
        self.operator = self._of("operator")
        self.value_read = self._of("value_read")
        self.module_call = self._of("module_call")
        self.module_return = self._of("module_return")
        self.before_backward = self._of("before_backward")
        self.after_backward = self._of("after_backward")
        self.backward_failed = self._of("backward_failed")
        self.before_step = self._of("before_step")
        self.after_step = self._of("after_step")

    def _of(self, event: str) -> tuple[Callable[..., None], ...]:
        default = getattr(Listener, event)
        interested = (one for one in self.listeners if getattr(type(one), event) is not default)
        return tuple(getattr(listener, event) for listener in interested)
