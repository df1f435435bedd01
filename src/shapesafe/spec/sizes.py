"""Sizes: integers, and polynomials over symbols with floor division, `min` and `max`.

Python's operators (`+ - * // % **`) work on any mix of the two and give a normal form, which is
a plain `int` whenever the result is constant. `==` compares those forms: to ask whether two
sizes are equal for all values of their symbols, use `Facts.decide`.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from typing import Final, TypeAlias, TypeVar

MAX_WEIGHT: Final = 400
"""A size with more parts than this becomes an opaque symbol, so that loops cannot blow it up."""

_Key: TypeAlias = tuple[object, ...]
_serials = itertools.count()


class Origin(Enum):
    AXIS = "axis"
    """An axis of an annotation: the caller may choose any size."""
    ARGUMENT = "argument"
    """An `int` given to a constructor or function."""
    OPAQUE = "opaque"
    """Some number that we lost track of. It may take only one value, so it is never a witness."""


class Atom:
    """A factor that arithmetic cannot take apart."""

    __slots__ = ("_hash", "key", "symbols", "weight")

    def __init__(self, key: _Key, symbols: frozenset["Symbol"], weight: int) -> None:
        self.key, self.symbols, self.weight, self._hash = key, symbols, weight, hash(key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Atom) and self.key == other.key)

    def __lt__(self, other: "Atom") -> bool:
        return self.key < other.key

    @property
    def size(self) -> "Polynomial":
        return Polynomial({(self,): 1})


class Symbol(Atom):
    """An unknown integer, at least `low` unless that is None. No two symbols are the same."""

    __slots__ = ("low", "name", "origin")

    def __init__(self, name: str, origin: Origin, low: int | None) -> None:
        self.name, self.origin, self.low = name, origin, low
        super().__init__((0, next(_serials)), frozenset(), 1)
        self.symbols = frozenset([self])

    def __repr__(self) -> str:
        return self.name


class Compound(Atom):
    """`left // right`, `min(left, right)` or `max(left, right)`."""

    __slots__ = ("left", "operation", "right")

    def __init__(self, operation: str, left: "Size", right: "Size") -> None:
        self.operation, self.left, self.right = operation, left, right
        weight = 1 + sum(part.weight for part in (left, right) if not isinstance(part, int))
        super().__init__((1, operation, _key(left), _key(right)), symbols(left, right), weight)


A = TypeVar("A", bound=Atom)

Monomial: TypeAlias = tuple[Atom, ...]
"""A sorted product of atoms. The empty one is the constant term's."""


class Polynomial:
    """A size that is not constant: a sum of monomials with non-zero integer coefficients."""

    __slots__ = ("_hash", "symbols", "terms", "weight")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self.symbols: frozenset[Symbol] = frozenset()
        self.weight: int = 0
        for monomial in terms:
            for atom in monomial:
                self.symbols |= atom.symbols
                self.weight += atom.weight
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:  # most are steps in a calculation, and never need one
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __repr__(self) -> str:
        from shapesafe.spec.size_text import size_text

        return size_text(self)

    def __add__(self, other: "Size") -> "Size":
        return from_terms([*self.terms.items(), *terms(other).items()]) if other else self

    def __mul__(self, other: "Size") -> "Size":
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            return Polynomial({monomial: c * other for monomial, c in self.terms.items()})
        pairs = itertools.product(self.terms.items(), other.terms.items())
        return from_terms((tuple(sorted(m + n)), c * d) for (m, c), (n, d) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        negated = [(monomial, -c) for monomial, c in terms(other).items()]
        return from_terms([*self.terms.items(), *negated]) if negated else self

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    def __floordiv__(self, other: "Size") -> "Size":
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: "Size") -> "Size":
        return _floor_divide(other, self)

    def __mod__(self, other: "Size") -> "Size":
        return self - other * (self // other)

    def __rmod__(self, other: "Size") -> "Size":
        return other - self * (other // self)

    def __pow__(self, exponent: int) -> "Size":
        return product([self] * exponent) if 0 <= exponent <= 16 else opaque(None)


Size: TypeAlias = int | Polynomial


def symbol(name: str, origin: Origin = Origin.AXIS, low: int | None = 1) -> Polynomial:
    """A new symbol, as a size."""
    return Symbol(name, origin, low).size


def opaque(low: int | None = 0) -> Polynomial:
    """A new size of which nothing is known but its lower bound."""
    return symbol("?", Origin.OPAQUE, low)


def terms(size: Size) -> Mapping[Monomial, int]:
    if isinstance(size, int):
        return {(): size} if size else {}
    return size.terms


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        total[monomial] = total.get(monomial, 0) + coefficient
    if 0 in total.values():
        total = {monomial: c for monomial, c in total.items() if c}
    if not any(total):
        return total.get((), 0)
    result = Polynomial(total)
    return result if result.weight <= MAX_WEIGHT else opaque(None)


def symbols(*sizes: Size) -> frozenset[Symbol]:
    return frozenset().union(*(size.symbols for size in sizes if not isinstance(size, int)))


def is_opaque(size: Size) -> bool:
    """Whether the size depends on a number that we lost track of."""
    return not isinstance(size, int) and any(s.origin is Origin.OPAQUE for s in size.symbols)


def as_atom(size: Size) -> Atom | None:
    if not isinstance(size, int) and len(size.terms) == 1:
        ((monomial, coefficient),) = size.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def as_symbol(size: Size) -> Symbol | None:
    """The symbol, if the size is one and nothing more."""
    atom = as_atom(size)
    return atom if isinstance(atom, Symbol) else None


def compounds(size: Size) -> Iterator[Compound]:
    """Every division, `min` and `max` in the size, inner ones first."""
    for monomial in terms(size):
        for atom in monomial:
            if isinstance(atom, Compound):
                yield from compounds(atom.left)
                yield from compounds(atom.right)
                yield atom


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def ceil_divide(dividend: Size, divisor: Size) -> Size:
    """For a positive divisor."""
    return (dividend + divisor - 1) // divisor


def minimum(left: Size, right: Size) -> Size:
    return _extremum("min", left, right)


def maximum(left: Size, right: Size) -> Size:
    return _extremum("max", left, right)


def _extremum(operation: str, left: Size, right: Size) -> Size:
    difference = left - right
    if isinstance(difference, int):
        return left if (difference < 0) == (operation == "min") else right
    return Compound(operation, *sorted((left, right), key=_key)).size


def rebuild(size: Size, replace: Callable[[Atom], Size]) -> Size:
    """Compute the size again with `replace(atom)` for each outermost atom."""
    total: Size = 0
    for monomial, coefficient in terms(size).items():
        total = total + product(map(replace, monomial)) * coefficient
    return total


def combine(operation: str, left: Size, right: Size) -> Size:
    """Apply the operation of a `Compound`."""
    return left // right if operation == "//" else _extremum(operation, left, right)


def substitute(size: Size, values: Mapping[A, Size]) -> Size:
    """Replace atoms, all at once. Raises `ZeroDivisionError` if a divisor becomes 0."""
    if isinstance(size, int):
        return size
    table: dict[Atom, Size] = {
        atom: v for atom, v in values.items() if atom.symbols <= size.symbols
    }

    def replace(atom: Atom) -> Size:
        if atom in table:
            return table[atom]
        if isinstance(atom, Compound):
            left, right = rebuild(atom.left, replace), rebuild(atom.right, replace)
            return combine(atom.operation, left, right)
        return atom.size

    return rebuild(size, replace) if table else size


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    """The size's value. Every symbol must have one; a divisor of 0 raises."""
    if isinstance(size, int):
        return size
    total = 0
    for monomial, term in size.terms.items():
        for atom in monomial:
            if isinstance(atom, Symbol):
                term *= values[atom]
            elif isinstance(atom, Compound):
                a, b = evaluate(atom.left, values), evaluate(atom.right, values)
                term *= (
                    a // b if atom.operation == "//" else (min, max)[atom.operation == "max"](a, b)
                )
        total += term
    return total


def without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    """The monomial divided by `factor`, or None if that does not divide it."""
    rest = list(monomial)
    for atom in factor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def common_factor(*sizes: Size) -> tuple[Monomial, int]:
    """The largest monomial and positive coefficient that divide every term."""
    parts = [term for size in sizes for term in terms(size).items()]
    common: Monomial = ()
    for atom in parts[0][0] if parts else ():
        if all(without(monomial, (*common, atom)) is not None for monomial, _ in parts):
            common = (*common, atom)
    return common, math.gcd(*(coefficient for _, coefficient in parts)) or 1


def divide_exactly(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if the divisor is a factor of the dividend as a polynomial."""
    lead, scale = max(terms(divisor).items(), key=_degree)
    quotient: Size = 0
    for _ in range(MAX_WEIGHT):
        if dividend == 0:
            return quotient
        monomial, coefficient = max(terms(dividend).items(), key=_degree)
        rest = without(monomial, lead)
        if rest is None or coefficient % scale:
            break
        step = from_terms([(rest, coefficient // scale)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def _key(size: Size) -> _Key:
    return tuple(sorted((tuple(a.key for a in m), c) for m, c in terms(size).items()))


def _floor_divide(dividend: Size, divisor: Size) -> Size:
    if divisor == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    if (quotient := divide_exactly(dividend, divisor)) is not None:
        return quotient
    if max(terms(divisor).items(), key=_degree)[1] < 0:
        return -dividend // -divisor
    if isinstance(divisor, int):
        return _divide_by_constant(dividend, divisor)

    # (a*c) // (b*c) == a // b, as c is not 0 where the division is defined.
    content = from_terms([common_factor(divisor)])
    for factor in (
        from_terms([common_factor(dividend, divisor)]),
        divisor // content if content != divisor else 1,
    ):
        if factor != 1 and (reduced := divide_exactly(dividend, factor)) is not None:
            return reduced // (divisor // factor)

    # (k*d + r) // d == k + r // d
    whole: Size = 0
    for term in terms(dividend).items():
        whole = whole + (divide_exactly(from_terms([term]), divisor) or 0)
    if whole != 0:
        return whole + (dividend - whole * divisor) // divisor
    return Compound("//", dividend, divisor).size


def _divide_by_constant(dividend: Size, divisor: int) -> Size:
    parts = terms(dividend)
    if all(c < 0 for monomial, c in parts.items() if monomial):
        return -((divisor - 1 - dividend) // divisor)

    # (k*d + r) // d == k + r // d; a coefficient such as that of 3*n//2 is kept whole.
    whole = from_terms((m, c // divisor) for m, c in parts.items() if not m or c % divisor == 0)
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole

    # (g*a + c) // (g*d) == (a + c//g) // d
    shared = math.gcd(divisor, *(c for monomial, c in rest.terms.items() if monomial))
    if shared > 1:
        return whole + from_terms((m, c // shared) for m, c in rest.terms.items()) // (
            divisor // shared
        )

    # (a//k + r) // d == (a + k*r) // (k*d)
    for monomial, coefficient in rest.terms.items():
        inner = monomial[0] if len(monomial) == 1 and coefficient == 1 else None
        if isinstance(inner, Compound) and inner.operation == "//" and isinstance(inner.right, int):
            others = rest - inner.size
            if not any(compounds(others)):
                return whole + (inner.left + others * inner.right) // (inner.right * divisor)
    return whole + Compound("//", rest, divisor).size
