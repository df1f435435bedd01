"""What is known of the sizes on one path through a program, and what follows from it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final

from shapesafe.spec.bounds import Bounds, Interval
from shapesafe.spec.conditions import (
    Comparison,
    Condition,
    Junction,
    all_of,
    at_least,
    at_most,
    compare_with_zero,
    condition_symbols,
    equal,
    map_comparisons,
    map_sizes,
    negate,
)
from shapesafe.spec.size_text import as_remainder
from shapesafe.spec.sizes import (
    Atom,
    Compound,
    Origin,
    Polynomial,
    Size,
    Symbol,
    as_symbol,
    combine,
    common_factor,
    compounds,
    divide_exactly,
    from_terms,
    is_opaque,
    opaque,
    rebuild,
    substitute,
    symbols,
    terms,
)

_ELIMINATION_ORDER: Final = (Origin.OPAQUE, Origin.AXIS, Origin.ARGUMENT)


@dataclass(frozen=True)
class _Multiple:
    """`d % heads == 0` is kept as `d = heads*k`. This says how to write `k` for the user."""

    factor: Symbol
    dividend: Size
    divisor: Size


@dataclass(frozen=True, eq=False)
class Facts:
    """Immutable. Start from `Facts()`, and `assume` each `assert` and `if` on the way."""

    assumed: tuple[Comparison | Junction, ...] = ()
    """The conditions as they were given. The other fields follow from these."""
    solved: Mapping[Symbol, Size] = field(default_factory=dict)
    """Symbols that an equation eliminated, in terms of those that remain."""
    ranges: Mapping[Symbol, Interval] = field(default_factory=dict)
    others: tuple[Comparison | Junction, ...] = ()
    """What is neither a solution nor a range, in terms of the symbols that remain."""
    multiples: tuple[_Multiple, ...] = ()

    @cached_property
    def bounds(self) -> Bounds:
        known = [c for c in self.others if isinstance(c, Comparison) and c.relation != "!="]
        opposites = (-c.size for c in known if c.relation == "==")
        return Bounds(self.ranges, (*(c.size for c in known), *opposites))

    @cached_property
    def _verdicts(self) -> dict[Comparison, Condition]:
        return {}

    def decide(self, condition: Condition) -> bool | None:
        """True or False if that holds for all the sizes that the facts allow, else None."""
        remaining = self._reduce(condition)
        if isinstance(remaining, Junction) and remaining in self.others:
            return True
        if isinstance(remaining, Junction) and negate(remaining) in self.others:
            return False
        return remaining if isinstance(remaining, bool) else None

    def assume(self, condition: Condition) -> "Facts | None":
        """These facts and one more; None if it contradicts them."""
        if isinstance(condition, bool):
            return self if condition else None
        facts = self._learn(condition)
        if facts is None or facts is self:
            return facts
        return replace(facts, assumed=(*self.assumed, condition))

    def join(self, other: "Facts") -> "Facts":
        """What holds on both of two paths."""
        if self is other:
            return self
        shared = [c for c in self.assumed if c in other.assumed or other.decide(c)]
        for side in (self, other):
            if list(side.assumed) == shared:
                return side
        facts = Facts()
        for condition in shared:
            facts = facts.assume(condition) or facts
        return facts

    def simplify(self, size: Size) -> Size:
        """The simplest equal size: `heads*(d//heads)` is `d` once `d % heads == 0`."""
        if isinstance(size, int):
            return size
        size = self._canonical(size)
        for multiple in reversed(self.multiples):
            if multiple.factor in symbols(size):
                size = _restore(size, multiple)
        return size

    def remainder(self, condition: Condition) -> Condition:
        """The condition without the parts that the facts decide, and with its sizes simplified."""
        return map_sizes(self._reduce(condition), self.simplify)

    def _canonical(self, size: Size) -> Size:
        try:
            size = substitute(size, self.solved)
            if any(part.operation != "//" for part in compounds(size)):
                size = rebuild(size, self._resolve)
        except ZeroDivisionError:
            return opaque(None)
        return size

    def _resolve(self, atom: Atom) -> Size:
        """Choose the side of each `min` and `max` that is known to win."""
        if not isinstance(atom, Compound):
            return atom.size
        left, right = rebuild(atom.left, self._resolve), rebuild(atom.right, self._resolve)
        for small, large in ((left, right), (right, left)) if atom.operation != "//" else ():
            if self.bounds.proves_nonnegative(large - small):
                return small if atom.operation == "min" else large
        return combine(atom.operation, left, right)

    def _reduce(self, condition: Condition) -> Condition:
        return map_comparisons(condition, self._verdict)

    def _verdict(self, comparison: Comparison) -> Condition:
        if comparison not in self._verdicts:
            reduced = compare_with_zero(self._canonical(comparison.size), comparison.relation)
            self._verdicts[comparison] = map_comparisons(reduced, self._prove)
        return self._verdicts[comparison]

    def _prove(self, comparison: Comparison) -> Condition:
        size, nonnegative = comparison.size, self.bounds.proves_nonnegative
        if comparison in self.others:
            return True
        if negate(comparison) in self.others:
            return False
        if comparison.relation == ">=":
            return nonnegative(size) or (not nonnegative(-size - 1) and comparison)
        if self.bounds.proves_nonzero(size):
            return comparison.relation == "!="
        if self._is_multiple_of_zero(size) or (nonnegative(size) and nonnegative(-size)):
            return comparison.relation == "=="
        # min(seq, limit) == seq says no more than seq <= limit.
        if any(part.operation != "//" for part in compounds(size)):
            for signed in (size, -size):
                if nonnegative(signed):
                    bound = at_most(signed, 0)
                    bound = bound if comparison.relation == "==" else negate(bound)
                    return map_comparisons(bound, self._prove)
        # batch*d == batch*e says no more than d == e.
        factor = from_terms([(common_factor(size)[0], 1)])
        if len(size.terms) > 1 and factor != 1 and self.bounds.proves_nonzero(factor):
            return map_comparisons(
                compare_with_zero(size // factor, comparison.relation), self._prove
            )
        return comparison

    def _is_multiple_of_zero(self, size: Size) -> bool:
        zeros = (c.size for c in self.others if isinstance(c, Comparison) and c.relation == "==")
        return any(divide_exactly(size, zero) is not None for zero in zeros)

    def _learn(self, condition: Condition) -> "Facts | None":
        if isinstance(condition, Junction) and condition.word == "and":
            return self._learn_all(condition.parts)
        condition = self._reduce(condition)
        if isinstance(condition, bool):
            return self if condition else None
        if isinstance(condition, Junction):
            if condition.word == "and":
                return self._learn_all(condition.parts)
        elif condition.relation == "==":
            if solution := _solve(condition.size):
                return self._eliminate(*solution)
            if (multiple := self._as_multiple(condition.size)) is not None:
                return self._learn_multiple(multiple)
        elif limit := self._as_range(condition):
            return self._narrow(*limit)
        return self._keep(condition)

    def _learn_all(self, conditions: Iterable[Condition]) -> "Facts | None":
        facts: Facts | None = self
        for condition in conditions:
            facts = facts and facts._learn(condition)
        return facts

    def _keep(self, condition: Comparison | Junction) -> "Facts | None":
        if condition in self.others:
            return self
        facts = replace(self, others=(*self.others, condition))
        choices = (c for c in self.others if isinstance(c, Junction))
        return None if any(facts._reduce(c) is False for c in choices) else facts

    def _relearn(self, symbol: Symbol, *more: Condition) -> "Facts | None":
        """Go again through the facts that mention a symbol of which more is known now."""
        stale = [c for c in self.others if symbol in condition_symbols(c)]
        facts = replace(self, others=tuple(c for c in self.others if c not in stale))
        return facts._learn_all([*more, *stale])

    def _eliminate(self, symbol: Symbol, value: Size) -> "Facts | None":
        low, high = self.bounds.interval(symbol.size)
        within = all_of(
            low == -math.inf or at_least(value, int(low)),
            high == math.inf or at_most(value, int(high)),
        )
        try:
            solved = {s: substitute(v, {symbol: value}) for s, v in self.solved.items()}
        except ZeroDivisionError:
            return None
        return replace(self, solved={**solved, symbol: value})._relearn(symbol, within)

    def _as_range(self, comparison: Comparison) -> tuple[Symbol, float, float] | None:
        size = comparison.size
        constant = size.terms.get((), 0)
        for sign in (1, -1):
            variable = (size - constant) * sign
            if symbol := as_symbol(variable):
                low, high = self.bounds.interval(variable)
                edge = -constant * sign
                if comparison.relation == ">=":
                    return (symbol, edge, high) if sign > 0 else (symbol, low, edge)
                if edge in (low, high):
                    return symbol, low + (edge == low), high - (edge == high)
        return None

    def _narrow(self, symbol: Symbol, low: float, high: float) -> "Facts | None":
        if low == high:
            return self._eliminate(symbol, int(low))
        return replace(self, ranges={**self.ranges, symbol: (low, high)})._relearn(symbol)

    def _as_multiple(self, zero: Polynomial) -> _Multiple | None:
        for dividend, divisor in filter(None, (as_remainder(zero), as_remainder(-zero))):
            if _solve(dividend, symbols(divisor)) and self.bounds.interval(divisor)[0] >= 0:
                least = self.bounds.interval(dividend)[0]
                origin = Origin.OPAQUE if is_opaque(zero) else Origin.ARGUMENT
                low = None if least < 0 else int(least > 0)
                return _Multiple(Symbol(str(dividend // divisor), origin, low), dividend, divisor)
        return None

    def _learn_multiple(self, multiple: _Multiple) -> "Facts | None":
        zero = multiple.dividend - multiple.divisor * multiple.factor.size
        solution = _solve(zero, symbols(multiple.divisor, multiple.factor.size))
        if solution is None:
            return self
        facts = replace(self, multiples=(*self.multiples, multiple))._eliminate(*solution)
        return facts and facts._learn(negate(equal(multiple.divisor, 0)))


def _solve(zero: Size, keep: frozenset[Symbol] = frozenset()) -> tuple[Symbol, Size] | None:
    """Rearrange `zero == 0` as `symbol = value`, giving up the least telling symbol."""
    options: list[tuple[Symbol, Size]] = []
    for monomial, sign in terms(zero).items():
        if len(monomial) == 1 and isinstance(symbol := monomial[0], Symbol) and abs(sign) == 1:
            value = symbol.size - zero * sign
            if symbol not in symbols(value) and symbol not in keep:
                options.append((symbol, value))

    def rank(option: tuple[Symbol, Size]) -> tuple[bool, bool, int]:
        symbol, value = option
        subtracts = any(c < 0 for c in terms(value).values())
        return (
            symbol.origin is not Origin.OPAQUE,
            subtracts,
            _ELIMINATION_ORDER.index(symbol.origin),
        )

    # A known symbol is never traded for an opaque one: that would lose it.
    options = [o for o in options if o[0].origin is Origin.OPAQUE or not is_opaque(o[1])]
    return min(sorted(options, key=lambda o: o[0], reverse=True), key=rank, default=None)


def _restore(size: Size, multiple: _Multiple) -> Size:
    """Write a size with the user's symbols, in place of a factor that a fact introduced."""
    whole = multiple.divisor * multiple.factor.size

    def restore_atom(atom: Atom) -> Size:
        if isinstance(atom, Compound):
            return combine(
                atom.operation, *(_restore(s, multiple) for s in (atom.left, atom.right))
            )
        return multiple.dividend // multiple.divisor if atom == multiple.factor else atom.size

    total: Size = 0
    for term in terms(size).items():
        part = from_terms([term])
        scale: Size = 1
        while (rest := divide_exactly(part, whole)) is not None:
            part, scale = rest, scale * multiple.dividend
        total = total + rebuild(part, restore_atom) * scale
    return total
