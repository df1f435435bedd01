"""The inferred types of a file, as data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from shapesafe.spec.findings import Revealed

Role: TypeAlias = Literal["statement", "target", "expression"]


class SourceSpan(NamedTuple):
    """A stretch of `SourceFile.lines`. All count from 1; `end_column` is one past the end."""

    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True)
class InferredType:
    text: str
    """Such as `float32[batch, 64]`."""
    tensor: Revealed | None
    """Its parts, if it is one tensor."""
    role: Role = "expression"
    """A `statement` assigns or returns the value, and a `target` is a name that is given it."""

    @property
    def is_complete(self) -> bool:
        return not any(sign in self.text for sign in ("?", "...", "unknown", " | "))


def types_by_line(types: Mapping[SourceSpan, InferredType]) -> dict[int, str]:
    """What the statements that start on each line assign or return."""
    texts: dict[int, list[str]] = {}
    for span, inferred in types.items():
        if inferred.role == "statement":
            texts.setdefault(span.line, []).append(inferred.text)
    return {line: "; ".join(found) for line, found in texts.items()}
