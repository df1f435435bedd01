"""What one call has bound so far, and what did not fit."""

from collections.abc import Callable, Mapping
from typing import Any

from shapesafe.spec.findings import Code


class Bindings:
    """The axes and variables of one call, so never shared by threads or by recursion.

    The keys of `values` are "batch" for an axis, "*batch" for a variadic one (a tuple of sizes),
    "dtype t" and "device d". `origins` says who bound each.
    """

    def __init__(
        self,
        arguments: Mapping[str, Any],
        private_records: frozenset[type] = frozenset(),
        tensors_only: bool = False,
        skip: Callable[[str], None] | None = None,
    ) -> None:
        self.arguments = arguments
        self.private_records = private_records
        self.tensors_only = tensors_only
        self.skip = skip  # if given, is told of an axis that cannot be worked out
        self.in_result = False
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.stretchable: dict[str, bool] = {}  # variadic axes seen only as `*#name` so far

    def bind(self, key: str, value: Any, origin: str) -> None:
        self.values[key] = value
        self.origins[key] = origin

    def blank(self) -> "Bindings":
        other = Bindings(self.arguments, self.private_records, self.tensors_only, self.skip)
        other.in_result = self.in_result
        return other

    def copy(self) -> "Bindings":
        other = self.blank()
        other.update(self)
        return other

    def update(self, other: "Bindings") -> None:
        self.values.update(other.values)
        self.origins.update(other.origins)
        self.stretchable.update(other.stretchable)


WRONG_KIND = "is not {}"
"""The template of a `Mismatch` whose value is not even of the hint's class."""


class Mismatch:
    """Why a value does not fit. The words are put together only if it comes to an error."""

    def __init__(self, code: Code, template: str, *facts: object) -> None:
        self.code = code
        self.template = template
        self.facts = facts
        self.path = ""
        self.value: object = None
        self.hint: Any = None
        self.bindings: Bindings | None = None

    def at(self, path: str, value: object, hint: object, bindings: Bindings) -> "Mismatch":
        self.path, self.value, self.hint, self.bindings = path, value, hint, bindings
        return self
