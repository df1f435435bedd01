"""The ways in which a fake operator stops a run."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shapesafe.spec.findings import Code


class SizeMismatch(NamedTuple):
    """A layer wanted one size and got another. `unit` is what it counts: "features"."""

    expected: int
    got: int
    unit: str


class Refusal(RuntimeError):
    """The real operator would fail. `culprits` count among the call's tensors."""

    def __init__(
        self,
        message: str,
        code: Code = "shape",
        culprits: Sequence[int] = (),
        mismatch: SizeMismatch | None = None,
        quoted: str = "",
    ) -> None:
        super().__init__(message)
        self.code: Code = code
        self.culprits = tuple(culprits)
        self.mismatch = mismatch
        self.quoted = quoted
        """What torch said, if the message is torch's."""


class IndexRefusal(Refusal, IndexError):
    """As torch's own `IndexError`, which ends loops and which programs catch."""


class TypeRefusal(Refusal, TypeError):
    """Where torch raises a `TypeError`."""


class ValueRefusal(Refusal, ValueError):
    """Where torch raises a `ValueError`."""


class MixedDevices(Refusal):
    def __init__(
        self, devices: Iterable[object], what: str = "tensors", culprits: Sequence[int] = ()
    ) -> None:
        names = " and ".join(sorted({str(device) for device in devices}, reverse=True))
        super().__init__(f"needs its {what} on one device, got {names}", "device", culprits)


class TooSmall(Refusal):
    """An axis is below what the operator can take at all."""


class StaleFake(RuntimeError):
    """A fake tensor was used after its session."""


class OutOfRange(IndexRefusal):
    """A value of a tensor of labels or indices lies outside its table."""


class Undecidable(Exception):
    """What happens next cannot be known without data."""


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and each that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
