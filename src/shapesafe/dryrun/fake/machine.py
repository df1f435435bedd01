"""The state of the fake machine: its tensors, its memory, and the calls made so far."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor, nn

from shapesafe.dryrun.events import Backward, Handlers
from shapesafe.dryrun.fake import values
from shapesafe.dryrun.fake.devices import CPU, shown, stand_in
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.fake.guesses import Guesses
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.memory import Block, Ledger
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.gpus import DEFAULT_GPU, Gpu
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.sites import Site, custom_function_site
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.sharding import is_sharded

_MOST_MOMENTS = 400_000


class Moment(NamedTuple):
    """A call into torch that the model made."""

    site: Site | None
    caller: "ref[nn.Module] | None"
    """Weak, as a model that was dropped gives its memory back."""
    node: int
    """The number of the first autograd node that it could make."""
    clock: int
    blocks: tuple[int, ...] = ()
    """When the storage of each of its arguments was born."""

    @property
    def module(self) -> nn.Module | None:
        return None if self.caller is None else self.caller()


@dataclass(eq=False)
class Fault:
    """What was being done when `error` was raised."""

    error: BaseException
    operands: Sequence[FakeTensor] = ()
    """Of the operator that raised."""
    function: object = None
    arguments: Sequence[Any] = ()
    """Of the function that the model called."""
    backward: Backward | None = None
    """The innermost backward pass that it came out of."""
    site: Site | None = None
    owner: object = None
    """The line to blame and its `self`, where a check knows better than the traceback."""
    problem: Problem | None = None
    """A check's explanation of the error."""
    specs: Sequence[tuple[FakeTensor, Spec]] = ()
    """The arguments' types at the time. A handler may move the model, as Lightning's does."""

    @contextmanager
    def as_it_was(self) -> Iterator[None]:
        """Give the arguments those types again."""
        now = [(tensor, tensor.spec) for tensor, _ in self.specs]
        for tensor, spec in self.specs:
            tensor.spec = spec
        try:
            yield
        finally:
            for tensor, spec in now:
                tensor.spec = spec


@dataclass(eq=False)
class Machine:
    """What `fake/` needs of a `Session`."""

    target: torch.device = CPU
    """The stand-in for the device to train on."""
    guesses: Guesses = field(default_factory=Guesses)
    cpu_is_fallback: bool = False
    """Take a device variable that says "cpu" to say `target`, as it would beside a GPU."""
    locate: Callable[[Tensor], torch.device | None] = lambda tensor: None
    """Where a tensor from outside the run counts as being, if not where it is."""
    handlers: Handlers = field(default_factory=Handlers)

    modules: list[nn.Module] = field(default_factory=list)
    """Those being called, outermost first."""
    moments: list[Moment] = field(default_factory=lambda: [Moment(None, None, -1, 0)])
    casts: dict[tuple[int, torch.dtype, bool], tuple[Tensor, Tensor]] = field(default_factory=dict)
    """Autocast's cache of weights."""
    fault: Fault | None = None
    undecided: Undecidable | None = None
    """Kept, because the model may catch the exception."""
    gpu: int = 0
    """The index that a bare `"cuda"` has, which `torch.cuda.set_device` changes."""
    gpu_model: Gpu = DEFAULT_GPU
    overestimate: str | None = None
    """Why the real activations may take much less memory than these."""
    operators: int = 0
    most_operators: int | None = None
    fakes: dict[int, tuple[Tensor, FakeTensor]] = field(default_factory=dict)
    """Each tensor from outside with its fake, by `id`."""
    placed: dict[int, tuple[Tensor, torch.device]] = field(default_factory=dict)
    """Real tensors made during the run, with the place that their fakes will have."""

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.target)
        self._next_node = internals.next_node_number()
        self._originals: WeakKeyDictionary[Block, Tensor] = WeakKeyDictionary()
        self._thread = threading.get_ident()

    def is_here(self) -> bool:
        """Whether this thread is the run's. Others go on with real tensors."""
        return threading.get_ident() == self._thread

    @property
    def target_device(self) -> torch.device:
        return shown(self.target)

    @property
    def site(self) -> Site | None:
        return self.moments[-1].site

    def enter(self, site: Site | None, arguments: Sequence[Any]) -> None:
        module = ref(self.modules[-1]) if self.modules else None
        blocks = tuple(value.block.born for value in arguments if type(value) is FakeTensor)
        node = internals.next_node_number()
        if node > self._next_node and (caller := custom_function_site()):
            # A custom Function makes its node without a call that could be seen.
            self.moments.append(Moment(caller, module, node - 1, self.ledger.clock, blocks))
        self._next_node = node
        if len(self.moments) > _MOST_MOMENTS:
            del self.moments[1 : _MOST_MOMENTS // 2]
        self.moments.append(Moment(site, module, node, self.ledger.clock, blocks))

    def leave(self) -> None:
        self._next_node = internals.next_node_number()

    def moment_of(self, number: int) -> int:
        """The index of the call that made the autograd node with this number."""
        return bisect_right(self.moments, number, key=lambda moment: moment.node) - 1

    def moment_at(self, time: int) -> Moment:
        """The call that made the block which was born at this time."""
        return self.moments[bisect_right(self.moments, time - 1, 1, key=lambda m: m.clock) - 1]

    def blame(self, error: BaseException) -> Fault:
        if self.fault is None or self.fault.error is not error:
            self.fault = Fault(error)
        if isinstance(error, Undecidable):
            self.undecided = error
        return self.fault

    def allocate(self, spec: Spec) -> FakeTensor:
        return FakeTensor.make(spec, Block(spec.nbytes, spec.place, self.ledger, self.site))

    def owns(self, tensor: Tensor) -> bool:
        return isinstance(tensor, FakeTensor) and tensor.block.ledger is self.ledger

    def fake_of(self, tensor: Tensor) -> FakeTensor:
        """The fake that takes the place of a tensor from outside the run, which stays untouched."""
        if id(tensor) not in self.fakes:
            with internals.no_torch_function():
                _, place = self.placed.get(id(tensor)) or (tensor, self.locate(tensor))
                fake = self.imitate(tensor, place)
                self.fakes[id(tensor)], self._originals[fake.block] = (tensor, fake), tensor
        return self.fakes[id(tensor)][1]

    def original(self, fake: Tensor) -> Tensor | None:
        """The tensor from outside whose fake this is, or is a view of."""
        return self._originals.get(fake.block) if isinstance(fake, FakeTensor) else None

    def imitate(self, tensor: Tensor, place: torch.device | None = None) -> FakeTensor:
        """A new fake of the same type. It has the values of anything small that is not trained."""
        with internals.really():
            is_parameter = isinstance(tensor, nn.Parameter)
            fake = self.allocate(_spec_of(tensor, place))
            block = fake.block
            block.origin, block.layout = None, tensor.layout
            source: Tensor | None = tensor
            if isinstance(tensor, FakeTensor):
                block.origin, block.sent_to_cpu = tensor.block.origin, tensor.block.sent_to_cpu
                vars(fake).update(tensor.attributes())
                source = values.values_of(tensor)
            else:
                vars(fake).update({k: v for k, v in vars(tensor).items() if not hasattr(fake, k)})
                source = None if is_sharded(tensor) else source
            is_constant = not (is_parameter or tensor.requires_grad or tensor.is_meta)
            if source is not None and is_constant and tensor.layout == torch.strided:
                if source.numel() and not source.untyped_storage().data_ptr():
                    raise Undecidable("compiled code needs the tensor's memory")
                values.store(fake, source)
            fake.requires_grad = tensor.requires_grad
        if is_parameter:
            internals.mark_as_parameter(fake)
        return fake


def _spec_of(tensor: Tensor, place: torch.device | None) -> Spec:
    if isinstance(tensor, FakeTensor):
        return tensor.spec._replace(place=place or tensor.spec.place)
    place = place or stand_in(tensor.device)
    if is_sharded(tensor):  # such as the optimizer's state for a model that runs whole
        return Spec.dense(tuple(tensor.shape), tensor.dtype, place)
    overrides_operators = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    if overrides_operators or tensor.is_nested or tensor.is_quantized:
        kind = type(tensor).__name__ if overrides_operators else "nested or quantized tensor"
        raise Undecidable(f"a {kind} has no fake form")
    if tensor.layout != torch.strided:
        return Spec.dense(tuple(tensor.shape), tensor.dtype, place)
    spec = Spec.of(tensor, place)._replace(offset=0)
    # A slice of a data set would otherwise be charged for the rows that it skips.
    is_dense = spec.extent == spec.numel and not spec.is_expanded
    return spec if is_dense else Spec.dense(spec.shape, spec.dtype, place)
