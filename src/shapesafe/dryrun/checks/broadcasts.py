"""Finds `[batch] - [batch, 1]`: a broadcast that pairs every sample with every other by accident.

It is reported only if the result is summed up as it is. Code that means all pairs shows it: it adds
the axis on the spot, or meets a true matrix, or takes a maximum, a softmax or a triangle.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, Final
from weakref import WeakKeyDictionary

from torch.nn import functional as F

from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.inference import Outcome
from shapesafe.dryrun.fake.machine import Moment
from shapesafe.dryrun.fake.memory import Block
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.problems import Exhibit, Problem, expression_at
from shapesafe.dryrun.session import Session

_LOSSES: Final = frozenset({"mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss"})
_SUMS: Final = frozenset({"sum", "mean", "linalg_vector_norm", "nansum"})
_COPIES: Final = frozenset({"_to_copy", "clone", "log_sigmoid_forward", "softplus"})
_ELEMENTWISE_LOSSES: Final = (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)


class Broadcasts(Listener):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._suspects: WeakKeyDictionary[Block, tuple[Moment, tuple[Exhibit, ...]]] = (
            WeakKeyDictionary()
        )

    def function(
        self, function: object, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        """torch itself only warns when a loss's target has another shape than its input."""
        if function not in _ELEMENTWISE_LOSSES:
            return
        tensors = [value for value in args[:2] if isinstance(value, FakeTensor)]
        if len(tensors) == 2:
            a, b = (tensor.spec for tensor in tensors)
            stretched = (
                max(a.numel, b.numel) if a.numel != b.numel else _stretched(a.shape, b.shape)
            )
            if stretched and min(a.numel, b.numel) > 1:
                self._report(self._session.moments[-1], _exhibits(tensors, ("input", "target")))

    def operator(
        self, outcome: Outcome, operands: Sequence[FakeTensor], outputs: Sequence[FakeTensor]
    ) -> None:
        traits = outcome.call.traits
        if traits.name == "unsqueeze" or (traits.name == "view" and 1 in outputs[0].spec.shape):
            outputs[0].new_axis = self._session.site
        pairs = combinations(operands, 2) if traits.pointwise else ()
        if suspects := next((pair for pair in pairs if self._is_suspect(pair, outputs[0])), None):
            exhibits = _exhibits(suspects, ("left", "right"))
            self._suspects[outputs[0].block] = self._session.moments[-1], exhibits
        elif self._suspects and outputs and (traits.written or not traits.aliases):
            self._follow(outcome, operands, outputs[0])

    def _is_suspect(self, operands: Sequence[FakeTensor], result: FakeTensor) -> bool:
        a, b = operands
        if not _stretched(a.spec.shape, b.spec.shape) or a.block is b.block:
            return False
        site = self._session.site
        axes = [tensor.new_axis for tensor in operands if tensor.new_axis]
        on_the_spot = site is not None and any(
            axis.code is site.code and axis.line == site.line for axis in axes
        )
        # Scores against scores, as in a ranking loss; against targets it is still a slip.
        is_meant = on_the_spot and a.requires_grad == b.requires_grad
        return result.spec.dtype.is_floating_point and not is_meant

    def _follow(self, outcome: Outcome, operands: Sequence[FakeTensor], result: FakeTensor) -> None:
        marked = [tensor for tensor in operands if tensor.block in self._suspects]
        if not marked:
            return
        traits, suspect = outcome.call.traits, self._suspects[marked[0].block]
        meets_matrix = any(
            tensor.block not in self._suspects
            and tensor.spec.numel >= marked[0].spec.numel
            and not tensor.spec.is_expanded
            for tensor in operands
        )
        if meets_matrix or not (traits.pointwise or traits.name in _SUMS | _LOSSES | _COPIES):
            self._suspects.pop(result.block, None)
        elif result.spec.numel == 1:
            if marked[0].requires_grad or any(tensor.requires_grad for tensor in operands):
                self._report(*suspect)
        else:
            self._suspects[result.block] = suspect

    def _report(self, moment: Moment, exhibits: tuple[Exhibit, ...]) -> None:
        left, right = (list(exhibit.spec.shape) for exhibit in exhibits)
        text = (
            f"{expression_at(moment.site) or 'this'} broadcasts {left} and {right}, "
            "comparing each element with many others in the loss; give them one shape"
        )
        module = self._session.tree.name(moment.module)
        self._session.report(Problem(moment.site, "broadcast", text, module, exhibits))


def _stretched(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether they differ in rank, and only by axes of size 1, and yet do not line up."""
    if len(a) == len(b) or [n for n in a if n != 1] != [n for n in b if n != 1]:
        return False
    return any(x != y for x, y in zip(a[::-1], b[::-1], strict=False))


def _exhibits(tensors: Sequence[FakeTensor], labels: tuple[str, str]) -> tuple[Exhibit, ...]:
    pairs = zip(labels, tensors, strict=True)
    return tuple(Exhibit(label, tensor.spec, tensor.block.origin) for label, tensor in pairs)
