"""Makes up plausible values for a tensor that has none. Call it where fake dispatch is off."""

import random
from typing import Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake import values
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.tensor import FakeTensor

_MOST_ELEMENTS: Final = 1 << 27
_MOST_DRAWN: Final = 1 << 16


class Inventor:
    """It has its own generators, so the script's draws stay as they would be."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self._generator = torch.Generator().manual_seed(0)

    def number(self, tensor: FakeTensor) -> float | int | bool:
        dtype, bounds = tensor.spec.dtype, tensor.block.bounds
        if dtype == torch.bool:
            return tensor.likely
        if dtype.is_floating_point:
            return self._random.uniform(0.3, 0.7)
        if bounds is None:
            return 1
        # A count of zero would mostly be divided by.
        return self._random.randint(min(bounds[0] + (bounds[1] > 1), bounds[1]), bounds[1])

    def tensor(self, fake: FakeTensor) -> Tensor:
        """A real tensor of the same shape and dtype."""
        spec = fake.spec
        if spec.numel > _MOST_ELEMENTS:
            raise Undecidable(f"it reads {spec.numel:,} values, which are too many to make up")
        if spec.numel == 1 and not spec.dtype.is_complex:
            return torch.full(spec.shape, self.number(fake), dtype=spec.dtype, device="cpu")
        drawn = self._elements(fake, min(spec.numel, _MOST_DRAWN))
        flat = drawn.repeat(-(-spec.numel // max(len(drawn), 1)))[: spec.numel]
        real = flat.view(spec.shape)
        if fake.block.sums_to_one and spec.shape and spec.numel == _elements_in(fake):
            real = real / real.sum(-1, keepdim=True)
        return real.to(spec.dtype)

    def _elements(self, fake: FakeTensor, count: int) -> Tensor:
        dtype = fake.spec.dtype
        if dtype.is_floating_point or dtype.is_complex:
            uniform = torch.rand(
                count, generator=self._generator, dtype=torch.float64, device="cpu"
            )
            return uniform * 0.9 + 0.05
        positions = torch.arange(count, device="cpu")
        if dtype == torch.bool:  # The same for every mask, so that equal masks select equally.
            return positions % 3 != 1
        low, high = fake.block.bounds or (1, 1)
        return low + (positions + self._random.randint(low, high)) % (high - low + 1)

    def store_made_up_values(self, fake: FakeTensor) -> None:
        """Give values to its whole block, so that later reads and results agree with this one."""
        block = fake.block
        whole = Spec((_elements_in(fake),), (1,), 0, fake.spec.dtype, fake.spec.place)
        if block.values is None and values.is_small(whole):
            flat = fake if fake.spec.numel == whole.numel == 1 else FakeTensor.make(whole, block)
            block.values, block.is_made_up = self.tensor(flat).untyped_storage(), True


def _elements_in(fake: FakeTensor) -> int:
    return fake.block.nbytes // fake.spec.dtype.itemsize
