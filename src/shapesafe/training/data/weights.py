"""Refusing to weight batches by a number of examples that their shapes leave open."""

import warnings
from collections.abc import Sequence

from torch import nn

from shapesafe.training.data.axes import Count

_ADVICE = (
    "Say which axis holds the examples: batch_dim=0 for the first, batch_dim=1 for time-first "
    "batches, or one for each member, as in batch_dim=(1, 0, None)."
)


class WeightCheck:
    """Looks at whether another reading of the shapes would weight the batches differently."""

    def __init__(self, name: str, model: nn.Module) -> None:
        self._name = name
        self._is_time_first = any(
            getattr(module, "batch_first", True) is False for module in model.modules()
        )
        self._last: Count | None = None
        self._has_warned = False

    def check(self, counts: Sequence[Count]) -> None:
        """`counts` are those of one step's batches, in all processes."""
        previous, self._last = self._last, counts[-1]
        if all(count.ambiguity == "none" for count in counts):
            return
        if _readings_differ(counts):
            if self._is_unlikely(counts):
                raise ValueError(f"train cannot weight the batches of a step: {self._why(counts)}")
            self._warn("the batches of a step", counts)
        elif previous is not None:
            pair = [previous, counts[0]]
            if _readings_differ(pair) and self._is_unlikely(pair):
                self._warn("the metrics", pair)

    def _is_unlikely(self, counts: Sequence[Count]) -> bool:
        """Whether something speaks against the first axis, which is the convention."""
        kinds = {count.ambiguity for count in counts}
        return "crossed axes" in kinds or (self._is_time_first and "second axis" in kinds)

    def _warn(self, what: str, counts: Sequence[Count]) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"train weights {what} by the first axis, but {self._why(counts)}"
            warnings.warn(message, stacklevel=1)

    def _why(self, counts: Sequence[Count]) -> str:
        sizes, others = [count.size for count in counts], [count.other for count in counts]
        return f"those of {self._name} could have {sizes} examples, or {others}. {_ADVICE}"


def _readings_differ(counts: Sequence[Count]) -> bool:
    first = counts[0]
    if all(count.size * first.other == count.other * first.size for count in counts):
        return False
    # Batches that differ only along the first axis, in every tensor, are parts of one large batch.
    is_shared = all(count.ambiguity in ("none", "second axis") for count in counts)
    others = {count.other for count in counts if count.ambiguity != "none"}
    return not (is_shared and len(others) == 1)
