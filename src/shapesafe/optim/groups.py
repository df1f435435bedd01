"""Other options for some of the parameters."""

import dataclasses
import difflib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from torch import Tensor

from shapesafe.optim.options import Options
from shapesafe.params.naming import Held, describe

Match: TypeAlias = str | Callable[[str, Tensor], bool]


@dataclass(frozen=True, init=False, repr=False)
class Group:
    """Overrides some options for the parameters that a pattern or a predicate selects.

    >>> groups = [Group("head.*", lr=1e-2), Group(lambda name, p: p.ndim < 2, weight_decay=0)]

    A pattern is matched against the whole name, as by `fnmatch`: `*` also spans dots. The first
    group that matches wins, and any name of a tied weight counts.
    """

    match: Match
    overrides: dict[str, Any] = dataclasses.field(hash=False)

    def __init__(self, match: Match, /, **overrides: object) -> None:
        if not isinstance(match, str) and not callable(match):
            raise TypeError(
                "a Group selects by a pattern such as 'head.*' or by a function of the name and "
                f"the parameter, got {describe(match)}"
            )
        object.__setattr__(self, "match", match)
        object.__setattr__(self, "overrides", overrides)

    def applied_to(self, options: Options) -> Options:
        known = options.as_dict()
        if unknown := [name for name in self.overrides if name not in known]:
            raise ValueError(
                f"{self}: {type(options).__name__} has no option {unknown[0]!r}. "
                f"It has {', '.join(known)}."
            )
        try:
            return dataclasses.replace(options, **self.overrides)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self}: {error}") from None

    def __repr__(self) -> str:
        match = spell_match(self.match)
        return f"Group({', '.join([match, *(f'{k}={v!r}' for k, v in self.overrides.items())])})"


class Selector:
    """A group's test. It remembers its answers, since a lambda does not survive pickling."""

    def __init__(self, match: Match) -> None:
        self._match: Match | None = match
        self._answers: dict[str, bool] = {}

    def selects(self, parameter: Held) -> bool:
        match = self._match
        if isinstance(match, str):
            return any(fnmatchcase(name, match) for name in parameter.names)
        if match is not None:
            answer = any(match(name, parameter.tensor) for name in parameter.names)
            self._answers[parameter.name] = answer
        if parameter.name not in self._answers:
            raise ValueError(
                f"cannot tell the group of {parameter.name}: a Group's lambda was lost when this "
                "state was pickled. Use a pattern, or a function defined at module level."
            )
        return self._answers[parameter.name]

    def __getstate__(self) -> dict[str, object]:
        try:
            pickle.dumps(self._match)
        except (pickle.PicklingError, AttributeError, TypeError):
            return vars(self) | {"_match": None}
        return vars(self)

    def __deepcopy__(self, memo: dict[int, object]) -> "Selector":
        return self


def require_matches(groups: Sequence[Group], parameters: Sequence[Held]) -> None:
    """Refuses a group that selects nothing, which is nearly always a misspelt name."""
    for group in groups:
        selected(group.match, parameters, str(group))


def selected(match: Match, parameters: Sequence[Held], label: str) -> list[Held]:
    """Return the parameters that match, or raise an error that begins with `label`."""
    if found := list(filter(Selector(match).selects, parameters)):
        return found
    raise ValueError(f"{label} matches no parameter. {_hint(match, parameters)}")


def spell_match(match: Match) -> str:
    return str(getattr(match, "__name__", repr(match)))


def group_index(selectors: Sequence[Selector], parameter: Held) -> int:
    """The first group that selects the parameter; one past the last if none does."""
    chosen = (index for index, selector in enumerate(selectors) if selector.selects(parameter))
    return next(chosen, len(selectors))


def _hint(match: Match, parameters: Sequence[Held]) -> str:
    names = [name for parameter in parameters for name in parameter.names]
    if isinstance(match, str):
        patterns = {f"{name[:at]}.*" for name in names for at, c in enumerate(name) if c == "."}
        patterns |= {f"*.{name.rpartition('.')[2]}" for name in names if "." in name}
        if close := difflib.get_close_matches(match, [*sorted(patterns), *names], n=1):
            return f"Did you mean {close[0]!r}?"
    return f"The names are {', '.join(names[:8])}{', ...' if len(names) > 8 else '.'}"
