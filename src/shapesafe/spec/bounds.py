"""Proofs that a size is not negative, or not zero. False means only that none was found."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Final, TypeAlias

from shapesafe.spec.sizes import (
    Atom,
    Compound,
    Origin,
    Size,
    Symbol,
    common_factor,
    compounds,
    divide_exactly,
    from_terms,
    rebuild,
    substitute,
    terms,
)

Interval: TypeAlias = tuple[float, float]
"""Both ends are included, and are ints or infinite."""

_MAX_CASES: Final = 32
_MAX_SPLITS: Final = 3


@dataclass(frozen=True)
class Bounds:
    """What is known of order: the ranges of symbols, and sizes that are at least 0."""

    ranges: Mapping[Symbol, Interval] = field(default_factory=dict)
    nonnegative: tuple[Size, ...] = ()

    def interval(self, size: Size) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in terms(size).items():
            term: Interval = (coefficient, coefficient)
            if len(monomial) == 1:  # by far the commonest
                least, most = self._atom_interval(monomial[0])
                ends = least * coefficient, most * coefficient
                term = ends if coefficient > 0 else (ends[1], ends[0])
            else:
                for atom in monomial:
                    term = _times(term, self._atom_interval(atom))
            low, high = low + term[0], high + term[1]
        return low, high

    def _atom_interval(self, atom: Atom) -> Interval:
        if isinstance(atom, Symbol):
            return self.ranges.get(atom) or (-math.inf if atom.low is None else atom.low, math.inf)
        assert isinstance(atom, Compound)
        (a, b), (c, d) = self.interval(atom.left), self.interval(atom.right)
        if atom.operation != "//":
            pick = min if atom.operation == "min" else max
            return pick(a, c), pick(b, d)
        if c < 0:
            return -math.inf, math.inf
        c, d = max(c, 1), max(d, 1)
        return _floor(a, d if a >= 0 else c), _floor(b, c if b >= 0 else d)

    def proves_nonnegative(self, size: Size, splits: int = _MAX_SPLITS) -> bool:
        if isinstance(size, int):
            return size >= 0
        if self._is_plainly_nonnegative(size):
            return True
        related = [
            k for k in self.nonnegative if not isinstance(k, int) and k.symbols & size.symbols
        ]
        for known in related:
            scales = {c // k for m, c in size.terms.items() if m and (k := terms(known).get(m))}
            if any(self._is_plainly_nonnegative(size - known * s) for s in scales if s > 0):
                return True
        cases = list(self._cases(size)) if splits else []
        return bool(cases) and all(bounds.proves_nonnegative(s, splits - 1) for bounds, s in cases)

    def proves_nonzero(self, size: Size, splits: int = _MAX_SPLITS) -> bool:
        if isinstance(size, int):
            return size != 0
        if size.terms.get((), 0) % math.gcd(*(c for m, c in size.terms.items() if m)):
            return True
        if self.proves_nonnegative(size - 1, 0) or self.proves_nonnegative(-size - 1, 0):
            return True
        factor = from_terms([(common_factor(size)[0], 1)])
        if len(size.terms) > 1 and factor != 1 and self.proves_nonzero(factor, 0):
            return self.proves_nonzero(divide_exactly(size, factor) or 0, splits)
        cases = list(self._cases(size)) if splits else []
        return bool(cases) and all(bounds.proves_nonzero(s, splits - 1) for bounds, s in cases)

    def _is_plainly_nonnegative(self, size: Size) -> bool:
        if self.interval(size)[0] >= 0:
            return True
        if all(len(monomial) < 2 for monomial in terms(size)):
            return False
        # Counting each atom from its lower bound shows that a*b >= a, which intervals cannot.
        lows = {atom: self._atom_interval(atom)[0] for monomial in terms(size) for atom in monomial}
        if -math.inf in lows.values():
            return False
        shifted = rebuild(size, lambda atom: atom.size + int(lows[atom]))
        return all(c >= 0 and lows.keys() >= set(m) for m, c in terms(shifted).items())

    def _cases(self, size: Size) -> Iterator[tuple["Bounds", Size]]:
        """Simpler sizes that between them take all of this one's values; none if none is found."""
        parts = list(compounds(size))
        if any(part.operation == "//" and self.interval(part.right)[0] < 1 for part in parts):
            return
        for part in parts:
            if part.operation != "//":
                yield from self._orders(size, part)
                return
        period = math.lcm(*(part.right for part in parts if isinstance(part.right, int)))
        inside = sorted({s for part in parts if isinstance(part.right, int) for s in part.symbols})
        if inside and period ** len(inside) <= _MAX_CASES:
            for remainders in itertools.product(range(period), repeat=len(inside)):
                yield self._with_remainders(
                    size, period, dict(zip(inside, remainders, strict=True))
                )
        elif parts:
            # a // b is a number q with q*b <= a < (q+1)*b.
            part = parts[-1]
            whole = Symbol("?", Origin.OPAQUE, None)
            rest = part.left - whole.size * part.right
            ranges = {**self.ranges, whole: self._atom_interval(part)}
            known = (rest, part.right - 1 - rest, *self.nonnegative)
            yield Bounds(ranges, known), substitute(size, {part: whole.size})

    def _orders(self, size: Size, part: Compound) -> Iterator[tuple["Bounds", Size]]:
        for small, large in ((part.left, part.right), (part.right, part.left)):
            if not self.proves_nonnegative(small - large - 1, 0):
                value = small if part.operation == "min" else large
                bounds = replace(self, nonnegative=(large - small, *self.nonnegative))
                yield bounds, substitute(size, {part: value})

    def _with_remainders(
        self, size: Size, period: int, remainders: Mapping[Symbol, int]
    ) -> tuple["Bounds", Size]:
        ranges, values = dict(self.ranges), {}
        for symbol, remainder in remainders.items():
            low, high = self._atom_interval(symbol)
            whole = Symbol("?", Origin.OPAQUE, None)
            ranges[whole] = (-_floor(remainder - low, period), _floor(high - remainder, period))
            if ranges[whole][0] > ranges[whole][1]:
                return self, 1  # no such case: any size that passes both proofs will do
            values[symbol] = whole.size * period + remainder
        plain = (known for known in self.nonnegative if not any(compounds(known)))
        return Bounds(ranges, tuple(substitute(k, values) for k in plain)), substitute(size, values)


def _times(left: Interval, right: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _floor(dividend: float, divisor: float) -> float:
    if dividend in (math.inf, -math.inf):
        return dividend
    return -(dividend < 0) if divisor == math.inf else dividend // divisor
