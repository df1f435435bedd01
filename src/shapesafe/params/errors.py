"""The error for a state or a tuple that belongs to another parameter list."""

from collections.abc import Sequence

from shapesafe.runtime.errors import TensorTypeError
from shapesafe.spec.findings import Code

_SHOWN = 20


class ParameterMismatchError(TensorTypeError):
    """An optimizer state or a tuple of tensors does not belong to the model's parameters.

    The message names each parameter that differs. Nothing was changed.
    """

    def __init__(self, message: str, code: Code = "parameters") -> None:
        super().__init__(message, code)


def mismatch(headline: str, problems: Sequence[str], advice: str = "") -> ParameterMismatchError:
    """An error with one line for each problem, ending with what to do."""
    lines = [f"{headline}:", *(f"  {problem}" for problem in problems[:_SHOWN])]
    if len(problems) > _SHOWN:
        lines.append(f"  and {len(problems) - _SHOWN} more")
    return ParameterMismatchError("\n".join([*lines, advice] if advice else lines))
