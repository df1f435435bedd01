"""Refusing to weight batches by a number of examples that their shapes leave open."""

import warnings
from collections.abc import Sequence

from torch import nn

from shapesafe.training.data.axes import Count

_ADVICE = (
    "Say which axis holds the examples: batch_dim=0 for the first, batch_dim=1 for time-first "
    "batches, or one for each member, as in batch_dim=(1, 0, None)."
)
_ADVICE_ON_LISTS = (
    "If each item of a batch's lists is an example, add a tensor with a row for each and name it, "
    "as in batch_dim=(None, None, 0). If not, pass batch_dim=0."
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
        by_items = [Count(count.size, count.items) for count in counts]
        if len({count.items for count in counts}) > 1 and not _in_proportion(by_items):
            self._warn("the batches of a step", by_items, _ADVICE_ON_LISTS)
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

    def _warn(self, what: str, counts: Sequence[Count], advice: str = _ADVICE) -> None:
        if not self._has_warned:
            self._has_warned = True
            how = "equally" if counts[0].ambiguity == "object" else "by the first axis"
            why = self._why(counts, advice)
            warnings.warn(f"train weights {what} {how}, but {why}", stacklevel=1)

    def _why(self, counts: Sequence[Count], advice: str = _ADVICE) -> str:
        sizes, others = [count.size for count in counts], [count.other for count in counts]
        return f"those of {self._name} could have {sizes} examples, or {others}. {advice}"


def _in_proportion(counts: Sequence[Count]) -> bool:
    first = counts[0]
    return all(count.size * first.other == count.other * first.size for count in counts)


def _readings_differ(counts: Sequence[Count]) -> bool:
    if _in_proportion(counts):
        return False
    # Batches that differ only along the first axis, in every tensor, are parts of one large batch.
    is_shared = all(count.ambiguity in ("none", "second axis") for count in counts)
    others = {count.other for count in counts if count.ambiguity != "none"}
    return not (is_shared and len(others) == 1)
