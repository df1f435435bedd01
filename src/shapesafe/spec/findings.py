"""The one form in which the static checker and preflight report."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Severity: TypeAlias = Literal["error", "warning", "note"]
Code: TypeAlias = Literal[
    "shape",
    "dtype",
    "device",
    "grad",
    "layout",
    "parameters",
    "broadcast",
    "index",
    "collective",
    "memory",
    "crash",
    "annotation",
    "syntax",
    "inconclusive",
]


@dataclass(frozen=True)
class Revealed:
    """What `reveal_type` knows of a tensor. None stands for unknown, a string for a symbol."""

    shape: tuple[int | str | None, ...] | None
    dtype: str | None
    device: str | None


@dataclass(frozen=True)
class Finding:
    """One fault, or note, at one place. Lines and columns count characters from 1."""

    file: str
    line: int
    column: int
    severity: Severity
    code: Code
    message: str
    details: tuple[str, ...] = ()
    """Further lines: the tensors' types, where an axis was bound, the calls that led here."""
    end_column: int | None = None
    """One past the last character to underline on `line`."""
    revealed: Revealed | None = None
    cell: int | None = None
    """In a notebook, the cell (from 1) within which `line` counts."""

    def __str__(self) -> str:
        cell = "" if self.cell is None else f":cell {self.cell}"
        place = f"{self.file}{cell}:{self.line}:{self.column}"
        return f"{place}: {self.severity}: {self.message}  [{self.code}]"


def callers_of(details: tuple[str, ...]) -> str:
    """The calls that led to a finding; empty if its function fails whoever calls it."""
    return " ".join(detail for detail in details if detail.startswith("called from"))
