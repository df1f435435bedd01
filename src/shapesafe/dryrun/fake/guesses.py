"""Answers to questions about values that a fake run does not have."""

import dis
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.sites import Site, Span, current_site, frame_outside_torch
from shapesafe.dryrun.syntax import is_loop_test

_WHILE_TURNS: Final = 4
_OTHER_TURNS: Final = 512
_MOST_QUESTIONS: Final = 20_000


class Guess(NamedTuple):
    site: Site | None
    subject: str
    """What was guessed: "the number of selected elements"."""


class GuessedBranch(NamedTuple):
    file: str
    span: Span


@dataclass(frozen=True)
class Path:
    """One way through data-dependent code."""

    answers: tuple[tuple[GuessedBranch, bool], ...] = ()
    alternate: bool = False
    """Whether numbers and random draws take their second value."""
    count: int | None = None
    """A small size for every guessed one, to get past a check that refused the usual guesses."""


@dataclass(eq=False)
class Guesses:
    """Follows a path, and records each question that the code asked."""

    path: Path = Path()
    branches: dict[GuessedBranch, tuple[bool, Site]] = field(default_factory=dict)
    numbers: list[Guess] = field(default_factory=list)
    unfollowed: Guess | None = None
    """A guessed number that became a plain one, and that may have steered the code."""
    draws: int = 0
    has_placeholders: bool = False
    """Whether a number was read from a tensor that has no values."""
    latest: Site | None = None
    """Of the last branch."""
    _turns: dict[tuple[GuessedBranch, int], int] = field(default_factory=dict)

    @property
    def were_needed(self) -> bool:
        return bool(self.branches or self.numbers or self.unfollowed)

    def branch(self, likely: bool = False) -> bool:
        frame = frame_outside_torch()
        site = self.latest = Site(frame.f_code, frame.f_lasti)
        branch = GuessedBranch(site.file, site.span)
        first = dict(self.path.answers).get(branch, likely)
        answer, _ = self.branches.setdefault(branch, (first, site))
        turns = self._turns[branch, id(frame)] = self._turns.get((branch, id(frame)), 0) + 1
        if turns > _MOST_QUESTIONS:
            raise Undecidable("this loop ends on a tensor's value")
        # The same answer for ever would never leave a loop.
        is_while = is_loop_test(site)
        return answer != (turns % (_WHILE_TURNS if is_while else _OTHER_TURNS) == 0)

    def count(self, most: int, site: Site | None, subject: str) -> int:
        """A size between 0 and `most`: first all, which also needs the most memory, then some."""
        self.numbers.append(Guess(site, subject))
        if self.path.count is not None:
            return min(most, self.path.count)
        return most * 2 // 3 if self.path.alternate else most

    def integer(self, site: Site | None) -> Any:
        self.numbers.append(Guess(site, "an integer read from a tensor"))
        return self.unknown(2 if self.path.alternate else 1)

    def unknown(self, placeholder: float) -> Any:
        number = (UnknownInt if isinstance(placeholder, int) else UnknownFloat)(placeholder)
        number.guesses, self.has_placeholders = self, True
        return number

    def draw(self) -> float:
        """One uniform random number, at either end of its range, as `if rand() < p` needs."""
        self.draws += 1
        return 1e-6 if self.path.alternate != (self.draws % _OTHER_TURNS == 0) else 0.99

    def lose_sight(self, site: Site | None) -> None:
        """`int(x)` and `float(x)` give plain numbers, whose comparisons cannot be seen."""
        frame = frame_outside_torch()
        later = (i.opname for i in dis.get_instructions(frame.f_code) if i.offset > frame.f_lasti)
        if self.unfollowed is None and any(_is_test(name) for name in later):
            self.unfollowed = Guess(site, "a number read from a tensor")


def _is_test(instruction: str) -> bool:
    return instruction == "COMPARE_OP" or "IF_TRUE" in instruction or "IF_FALSE" in instruction


class UnknownNumber:
    """What `.item()` gives. It can be logged and computed with; a comparison is a guess."""

    guesses: Guesses

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return type(plain := _plain(self)), (plain,)


class UnknownFloat(UnknownNumber, float):
    def __int__(self) -> int:
        return int.__int__(self.guesses.integer(current_site()))


class UnknownInt(UnknownNumber, int):
    pass


def _plain(number: Any) -> Any:
    if isinstance(number, UnknownFloat):
        return float.__float__(number)
    return int.__int__(number) if isinstance(number, UnknownInt) else number


def _compare(self: UnknownNumber, other: object = 0) -> Any:
    return self.guesses.branch() if isinstance(other, int | float) else NotImplemented


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: UnknownNumber, *others: object) -> Any:
        if not all(isinstance(other, int | float) for other in others):
            return NotImplemented
        operands = [_plain(number) for number in (self, *others)]
        try:
            result = function(*(reversed(operands) if reflected else operands))
        except ArithmeticError:  # of the placeholder, not of the real value
            result = 1.0
        if isinstance(result, int) and isinstance(self, float):  # Rounded, it can be a size.
            return self.guesses.integer(current_site())
        return self.guesses.unknown(result.real)

    return method


for _class in (UnknownFloat, UnknownInt):
    for _name in ("lt", "le", "gt", "ge", "eq", "ne", "bool"):
        setattr(_class, f"__{_name}__", _compare)
    for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        setattr(_class, f"__{_name}__", _arithmetic(getattr(operator, _name)))
        setattr(_class, f"__r{_name}__", _arithmetic(getattr(operator, _name), reflected=True))
    for _function in (operator.neg, abs, round, math.floor, math.ceil, math.trunc):
        setattr(_class, f"__{_function.__name__}__", _arithmetic(_function))
