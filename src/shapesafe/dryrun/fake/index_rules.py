"""Which operands of an operator are indices, and the range in which each must lie."""

from collections.abc import Iterator
from typing import Final, NamedTuple

import torch
from torch import Tensor

from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.errors import OutOfRange
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.fake.values import values_of

_ALONG_DIM: Final = frozenset(
    {"index_select", "gather", "scatter", "scatter_add", "scatter_reduce", "index_add"}
    | {"index_copy", "index_reduce"}
)
_ROWS: Final = frozenset({"embedding", "_embedding_bag", "_embedding_bag_forward_only"})
_CLASSES: Final = frozenset({"nll_loss_forward", "nll_loss2d_forward"})
SUBSCRIPTS: Final = frozenset({"index", "index_put", "_index_put_impl"})
INDEXING: Final = _ALONG_DIM | _ROWS | _CLASSES | SUBSCRIPTS


class IndexUse(NamedTuple):
    """An operand whose values must lie from `low` up to, but not including, `size`."""

    position: int
    low: int
    size: int
    unit: str
    ignored: int | None = None

    def outlier(self, indices: Tensor) -> int | None:
        """Return one of these real indices that is out of range."""
        if not indices.numel():
            return None
        least, most = (int(end) for end in torch.aminmax(indices))
        if self.ignored in (least, most) and not self.low <= least <= most < self.size:
            return self._replace(ignored=None).outlier(indices[indices != self.ignored])
        return next((end for end in (most, least) if not self.low <= end < self.size), None)


def index_uses(call: Call) -> Iterator[IndexUse]:
    family, shape = call.traits.family, call.operands[0].spec.shape
    if not shape:
        return
    if family in SUBSCRIPTS:
        axis, given = 0, iter(call.operands_of("indices"))
        for spec in call.named["indices"]:
            position = None if spec is None else next(given).position
            is_mask = spec is not None and spec.dtype in (torch.bool, torch.uint8)
            if position is not None and not is_mask:
                yield IndexUse(position, -shape[axis], shape[axis], "entries")
            axis += len(spec.shape) if is_mask else 1
        return
    position = call.operands_of("index", "indices", "target")[0].position
    if family in _CLASSES:
        classes = shape[min(1, len(shape) - 1)]
        yield IndexUse(position, 0, classes, "classes", call.named["ignore_index"])
    elif family in _ROWS:
        yield IndexUse(position, 0, shape[0], "rows")
    else:
        yield IndexUse(position, 0, shape[call.named["dim"]], "entries")


def check_index(use: IndexUse, tensor: FakeTensor) -> None:
    """Raise if an index whose value is known is out of range."""
    indices = values_of(tensor)
    if indices is not None and (index := use.outlier(indices.long())) is not None:
        message = f"has {use.size} {use.unit}, so index {index} is out of range"
        raise OutOfRange(message, culprits=[use.position])
