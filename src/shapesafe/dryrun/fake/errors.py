"""The two ways in which a fake operator stops a run."""

from collections.abc import Sequence
from typing import NamedTuple

from shapesafe.spec.findings import Code


class Mismatch(NamedTuple):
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
        mismatch: Mismatch | None = None,
    ) -> None:
        super().__init__(message)
        self.code: Code = code
        self.culprits = tuple(culprits)
        self.mismatch = mismatch


class IndexRefusal(Refusal, IndexError):
    """As torch's own `IndexError`, which ends loops and which programs catch."""


class Undecidable(Exception):
    """What happens next cannot be known without data."""
