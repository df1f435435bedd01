"""Says what holds the GPU's memory."""

import re
import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, Final

from torch import nn
from torch.optim import Optimizer

from shapesafe.dryrun.diagnosis.findings import spell_bytes, spell_module
from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.memory import Block, Repeats
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.session import Session
from shapesafe.torch_compat.containers import tensors_in
from shapesafe.torch_compat.sharding import local_part

_MOST_SOURCES: Final = 5
_LEAST_SHARE: Final = 0.02
_NUMBERED: Final = re.compile(r"(?<=[.[])\d+(?=\]?\.)")


class Holders(Listener):
    """Knows the models and the optimizers that have been used, and keeps none of them alive."""

    def __init__(self, session: Session, *models: nn.Module) -> None:
        self._session = session
        self._modules: weakref.WeakSet[nn.Module] = weakref.WeakSet(models)
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    def module_call(self, module: nn.Module, args: Sequence[Any]) -> None:
        if len(self._session.modules) == 1:
            self._modules.add(module)

    def before_step(self, optimizer: Optimizer) -> None:
        self._optimizers.add(optimizer)

    @property
    def is_compiled(self) -> bool:
        parts = (part for module in self._modules for part in module.modules())
        return any(type(part).__name__ == "OptimizedModule" for part in parts)

    def state(self) -> dict[str, set[Block]]:
        """Return the storage of parameters with buffers, of gradients and of optimizer state."""
        modules = [*self._modules, *_being_moved()]
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        parameters = [p for group in groups for p in group["params"]]
        parameters += [p for module in modules for p in module.parameters()]
        buffers = [buffer for module in modules for buffer in module.buffers()]
        states = (state for optimizer in self._optimizers for state in optimizer.state.values())
        weights = _blocks_of([*parameters, *buffers])
        return {
            "parameters": weights,
            "gradients": _blocks_of(p.grad for p in parameters if p.is_leaf) - weights,
            "optimizer": _blocks_of(states) - weights,
        }

    def activations(self) -> list[Block]:
        """Return all other storage: also inputs, and whatever the code has kept."""
        known = set(self._session.workspaces.blocks()).union(*self.state().values())
        return [block for block in self._session.ledger.blocks() if block not in known]

    def described(self, total: int, file: str) -> Iterator[str]:
        """Yield lines that split `total` bytes by kind, and activations by module or by line."""
        sizes = {kind: size_of(blocks) for kind, blocks in self.state().items()}
        sizes["optimizer state"] = sizes.pop("optimizer")
        sizes["activations"] = size_of(activations := self.activations())
        sizes["workspaces"] = total - sum(sizes.values())
        sizes["CUDA context"] = self._session.gpu_model.context
        yield ", ".join(f"{kind} {spell_bytes(size)}" for kind, size in sizes.items() if size > 0)
        shares, counts = Counter[str](), Counter[str]()
        for block in activations:
            source = self._source(block, file)
            shares[source] += block.charged
            counts[source] += block.copies if isinstance(block, Repeats) else 1
        for source, size in shares.most_common(_MOST_SOURCES):
            if size >= _LEAST_SHARE * total:
                tensors = f"{counts[source]:,} tensor{'s' * (counts[source] > 1)}"
                yield f"{spell_bytes(size)} in {tensors} from {source}"

    def _source(self, block: Block, file: str) -> str:
        """Such as `layers.*.mlp.up`: the numbered blocks of a model count as one."""
        module = self._session.moment_at(block.born).module
        line = "" if block.origin is None else block.origin.seen_from(file)
        if not (path := spell_module(self._session.tree.name(module))):
            return line or "the inputs"
        path = _NUMBERED.sub("*", path)
        return f"{path} ({', '.join(filter(None, [type(module).__name__, line]))})"


def size_of(blocks: Iterable[Block]) -> int:
    return sum(block.charged for block in blocks)


def _blocks_of(values: Iterable[object]) -> set[Block]:
    parts = [local_part(tensor) for tensor in tensors_in(list(values))]
    return {tensor.block for tensor in fakes_in(parts)}


def _being_moved() -> Iterator[nn.Module]:
    """A model that `.to()` is putting on the GPU may not have been called yet."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_qualname == "Module._apply":
            yield frame.f_locals["self"]
        frame = frame.f_back
