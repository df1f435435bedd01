"""A seeded split into training and validation data."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar, overload

import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, Subset

from shapesafe.training.data.columns import Columns, is_columns
from shapesafe.training.data.kinds import is_indexed

Column: TypeAlias = torch.Tensor | NDArray[Any]
T = TypeVar("T")
Tensors = TypeVar(
    "Tensors", bound=torch.Tensor | tuple[torch.Tensor, ...] | dict[str, torch.Tensor]
)


@overload
def split_data(  # type: ignore[overload-overlap]  # it only keeps more of the type
    data: Tensors, validation: float = 0.2, *, seed: int = 0
) -> tuple[Tensors, Tensors]: ...
@overload
def split_data(
    data: tuple[Column, ...], validation: float = 0.2, *, seed: int = 0
) -> tuple[tuple[torch.Tensor, ...], tuple[torch.Tensor, ...]]: ...
@overload
def split_data(
    data: Mapping[str, Column], validation: float = 0.2, *, seed: int = 0
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]: ...
@overload
def split_data(
    data: NDArray[Any], validation: float = 0.2, *, seed: int = 0
) -> tuple[torch.Tensor, torch.Tensor]: ...
@overload
def split_data(
    data: Dataset[T], validation: float = 0.2, *, seed: int = 0
) -> tuple[Subset[T], Subset[T]]: ...
def split_data(data: Any, validation: float = 0.2, *, seed: int = 0) -> tuple[Any, Any]:
    """Split tensors or a Dataset at random into `(training, validation)`.

    >>> training, validation = split_data((torch.randn(10, 3), torch.arange(10)), 0.2)
    >>> len(training[0]), len(validation[0])
    (8, 2)

    `validation` is a fraction, or as an int a number of examples. The split depends only on
    `seed` and the number of examples, and leaves the global random state alone.
    """
    if is_columns(data):
        columns = Columns(data, "data")
        kept, held = _split_rows(len(columns), validation, seed)
        return columns.rows(kept), columns.rows(held)
    if is_indexed(data):
        kept, held = _split_rows(len(data), validation, seed)
        return Subset(data, kept.tolist()), Subset(data, held.tolist())
    raise TypeError(
        "split_data takes a tuple of tensors or a Dataset with a length, got "
        f"{type(data).__name__}. Split the examples before they are batched."
    )


def _split_rows(count: int, validation: float, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    if not isinstance(validation, int) and not 0 < validation < 1:
        raise ValueError(
            "validation must be a fraction between 0 and 1 or a number of examples, "
            f"got {validation}."
        )
    held = validation if isinstance(validation, int) else round(count * validation)
    if not 0 < held < count:
        raise ValueError(
            f"validation={validation} holds out {held} of {count} examples, which leaves one side "
            "of the split empty."
        )
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed), device="cpu")
    return order[held:], order[:held]
