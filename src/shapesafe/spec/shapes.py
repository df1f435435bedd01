"""The one parser of shape strings. The language is jaxtyping's."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Final, TypeAlias

from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.expressions import Expression, parse_expression

MAX_LENGTH: Final = 1000
_BATCH_NAMES = frozenset({"batch", "batch_size", "bs", "b"})
_MODIFIERS = "#*_?"


@dataclass(frozen=True)
class Fixed:
    """`3`. With `broadcast` (`#3`), on this and the other axes, a size of 1 fits too."""

    size: int
    broadcast: bool = False


@dataclass(frozen=True)
class Named:
    """`batch`"""

    name: str
    broadcast: bool = False


@dataclass(frozen=True)
class Symbolic:
    """`d+1` or `{self.width}`"""

    expression: Expression
    text: str
    broadcast: bool = False


@dataclass(frozen=True)
class Anonymous:
    """`_`: one axis of any size."""


@dataclass(frozen=True)
class Variadic:
    """`*batch`, or `...` with no name. These names are apart from those of single axes."""

    name: str | None
    broadcast: bool = False


Single: TypeAlias = Fixed | Named | Symbolic | Anonymous
Axis: TypeAlias = Single | Variadic


@dataclass(frozen=True)
class Shape:
    """`before`, then at most one variadic axis, then `after` (empty when there is none)."""

    before: tuple[Single, ...]
    variadic: Variadic | None
    after: tuple[Single, ...]
    text: str

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.before, *([self.variadic] if self.variadic else []), *self.after)

    @property
    def positions(self) -> tuple[tuple[int, Single], ...]:
        """Each single axis with its index, which is negative behind the variadic one."""
        return (*enumerate(self.before), *enumerate(self.after, -len(self.after)))

    def admits_rank(self, rank: int) -> bool:
        least = len(self.before) + len(self.after)
        return rank >= least if self.variadic else rank == least


def is_batch_axis(name: str) -> bool:
    """Whether a model must work for every size of this axis."""
    return name.lower() in _BATCH_NAMES


@lru_cache(maxsize=4096)
def parse_shape(text: str) -> Shape:
    """Parse a shape string, or raise `AnnotationError`."""
    if len(text) > MAX_LENGTH:
        raise AnnotationError(
            f"a shape string has {len(text)} characters; the limit is {MAX_LENGTH}. Shorten it."
        )
    before: list[Single] = []
    after: list[Single] = []
    variadic = None
    try:
        for word in text.split():
            axis = _parse_axis(word)
            if not isinstance(axis, Variadic):
                (after if variadic else before).append(axis)
            elif variadic:
                raise AnnotationError("only one axis can be variadic ('*name' or '...').")
            else:
                variadic = axis
    except AnnotationError as error:
        raise AnnotationError(f"in the shape {text!r}: {error}") from None
    return Shape(tuple(before), variadic, tuple(after), " ".join(text.split()))


def _parse_axis(word: str) -> Axis:
    if "," in word and "(" not in word:
        raise AnnotationError("axes are separated by spaces. Remove the commas.")
    if word.endswith("#"):
        raise AnnotationError(f"'#' goes before the axis. Write '#{word[:-1]}'.")
    if "..." in word:
        if word != "...":
            raise AnnotationError(f"'...' stands alone. Write '...' or '*name' for {word!r}.")
        return Variadic(None)

    modifiers, body = _split_modifiers(word)
    broadcast = "#" in modifiers
    if "?" in modifiers:
        raise AnnotationError(f"{word!r} has a meaning only in a JAX PyTree. Remove the '?'.")
    if not body or body.isidentifier():
        if "_" not in modifiers:
            return Variadic(body, broadcast) if "*" in modifiers else Named(body, broadcast)
        if broadcast:
            raise AnnotationError(f"{word!r} already fits any size. Remove the '#'.")
        return Variadic(None) if "*" in modifiers else Anonymous()
    if extra := modifiers.replace("#", ""):
        raise AnnotationError(f"{extra[0]!r} goes only before a name. Remove it from {word!r}.")
    try:
        return Fixed(int(body), broadcast)
    except ValueError:
        return Symbolic(parse_expression(body), body, broadcast)


def _split_modifiers(word: str) -> tuple[str, str]:
    """Return the modifiers and the rest. A label, the `rows=` of `rows=4`, is dropped."""
    modifiers, body = "", word
    while body:
        if body[0] in _MODIFIERS:
            if body[0] in modifiers:
                raise AnnotationError(f"{word!r} has {body[0]!r} twice. Remove one.")
            modifiers, body = modifiers + body[0], body[1:]
        elif body.count("=") == 1:
            body = body.partition("=")[2]
        else:
            break
    return modifiers, body
