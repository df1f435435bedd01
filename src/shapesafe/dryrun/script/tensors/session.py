"""The session of a script."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.guesses import Guess, Guesses
from shapesafe.dryrun.fake.index_rules import IndexUse
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.memory import Block
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.script import made_up
from shapesafe.dryrun.script.tensors.dispatch import ScriptDispatch
from shapesafe.dryrun.script.tensors.functions import ScriptFunctions
from shapesafe.dryrun.script.tensors.invention import Inventor
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site
from shapesafe.torch_compat import dryrun as internals, scripts


class _OneGuess(Guesses):
    """A script runs once, so it gets the likelier answer, which the user's own tests overrule."""

    def branch(self, likely: bool = False) -> bool:
        made_up.questions[0] += 1
        return likely

    def count(self, most: int, site: Site | None, subject: str) -> int:
        self.numbers.append(Guess(site, subject))
        return most - most // 3


@dataclass(eq=False)
class ScriptSession(Session):
    """Real tensors are the script's own here: they are computed with and changed."""

    guesses: Guesses = field(default_factory=_OneGuess)
    inventor: Inventor = field(default_factory=Inventor)
    has_made_up: bool = False
    """Whether a made-up value has reached Python."""
    read_at: dict[Site, bool] = field(default_factory=dict)
    """Where such values were read, and whether they were integers."""
    made_up_sizes: set[int] = field(default_factory=set)
    gpus: int = 1
    parameters: int = 0
    """How many have been made."""
    real_calls: int = 0
    is_in_forked_worker: bool = False
    on_index: Callable[[IndexUse, FakeTensor], None] = lambda use, tensor: None
    """Told of each real index that was found to be in range."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.dispatch = ScriptDispatch(self)

    def modes(self) -> list[Any]:
        return [ScriptFunctions(self)]

    def on_made_up(self, tensor: FakeTensor) -> None:
        """Note that its values are being read."""
        self.has_made_up = True
        made_up.reads[0] += 1
        if (site := self.site) is not None:
            self.read_at[site] = (
                self.read_at.get(site, False) or not tensor.spec.dtype.is_floating_point
            )

    def owns(self, tensor: Tensor) -> bool:
        return True

    def fake_of(self, tensor: Tensor) -> FakeTensor:
        """A fake on the real tensor's own bytes."""
        with internals.really():
            is_plain = tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)
            if not is_plain or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
                fake = self.imitate(tensor)
            else:
                storage = tensor.untyped_storage()
                block = Block(storage.nbytes(), CPU, self.ledger, None)
                block.values = storage
                with torch.inference_mode(tensor.is_inference()):
                    fake = FakeTensor.make(Spec.of(tensor, CPU), block)
        vars(fake)["real"] = tensor
        return fake

    def make_fake(self, tensor: Tensor) -> FakeTensor:
        """Turn a real tensor into a fake with the same values, for all who hold it."""
        if isinstance(tensor, FakeTensor):
            return tensor
        with internals.really():
            if tensor.grad_fn is not None:
                return self.fake_of(tensor)
            fake = self.fake_of(tensor)
            del vars(fake)["real"]
            fake.requires_grad = tensor.requires_grad
            if (base := scripts.base_of(tensor)) is not None and base.dtype == tensor.dtype:
                self.make_fake(base).block = fake.block
            scripts.become(tensor, fake)
        assert isinstance(tensor, FakeTensor)
        return tensor

    def make_up(self, tensor: Tensor) -> None:
        """Note that the tensor's values are not the real run's."""
        self.has_made_up = self.make_fake(tensor).block.is_made_up = True

    def blame_real_call(self, error: Exception, function: object, arguments: Sequence[Any]) -> None:
        def fake(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [fake(item) for item in value if isinstance(item, Tensor)] or value
            return self.fake_of(value) if type(value) is Tensor else value

        fault = self.blame(error)
        fault.function, fault.arguments = function, [fake(value) for value in arguments]

    @property
    def is_in_module(self) -> bool:
        return bool(self.modules)
