"""Concrete sizes that pass every guard and meet, or fail, a condition; and words for which do."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, TypeAlias

from shapesafe.spec.conditions import (
    Comparison,
    Condition,
    Junction,
    comparisons,
    condition_symbols,
    holds,
    negate,
)
from shapesafe.spec.facts import Facts
from shapesafe.spec.sizes import Origin, Symbol, compounds, evaluate, symbols, terms

Witness: TypeAlias = Mapping[Symbol, int]

_ORDINARY: Final = (2, 3, 5, 7, 4, 6, 8, 1, 9, 12, 16, 32, 64)
_ATTEMPTS: Final = 400
_MAX_PERIOD: Final = 256


def find_failure(facts: Facts, condition: Condition) -> Witness | None:
    """Sizes, 1 and up, that the facts allow and that fail the condition."""
    return find_success(facts, negate(condition))


def find_success(facts: Facts, condition: Condition) -> Witness | None:
    """Sizes, 1 and up, that the facts allow and that meet the condition.

    None proves nothing. It is also the answer when an opaque size takes part, whose value is
    not ours to choose. The witness covers the condition's symbols and those tied to them.
    """
    guards, involved = _connected(facts, condition)
    narrowed = facts.assume(condition)
    if narrowed is None:
        return None
    chosen = condition_symbols(facts.remainder(condition)) | {
        s for s in involved if s not in facts.solved
    }
    if any(symbol.origin is Origin.OPAQUE for symbol in chosen):
        return None
    formulas = {s: narrowed.solved.get(s, s.size) for s in sorted(involved)}
    free = sorted(symbols(*formulas.values()))
    goals = [condition, *guards]
    constants = _constants([*goals, *narrowed.others])
    for choice in _choices([_candidates(narrowed, s, constants) for s in free]):
        values = dict(zip(free, choice, strict=True))
        try:
            witness = {s: evaluate(formula, values) for s, formula in formulas.items()}
            if all(_is_allowed(*item) for item in witness.items()) and all(
                holds(goal, witness) for goal in goals
            ):
                return {s: value for s, value in witness.items() if s.origin is not Origin.OPAQUE}
        except ZeroDivisionError:
            continue
    return None


def witness_text(witness: Witness) -> str:
    """`batch=1, height=3`"""
    return ", ".join(f"{symbol.name}={value}" for symbol, value in witness.items())


def phrase(facts: Facts, condition: Condition) -> str:
    """When the condition holds: "only when height % 4 == 0", "not when batch == 1"."""
    remaining = facts.remainder(condition)
    if isinstance(remaining, bool):
        return "always" if remaining else "never"
    if isinstance(remaining, Comparison) and remaining.relation == "!=":
        return f"not when {negate(remaining)}"
    if isinstance(remaining, Junction) and all(c.relation == "!=" for c in comparisons(remaining)):
        return f"not when {negate(remaining)}"
    return f"only when {_describe(remaining)}"


def _describe(condition: Comparison | Junction) -> str:
    if periodic := _by_remainder(condition):
        return periodic
    if isinstance(condition, Comparison):
        return str(condition)
    parts = [
        f"({_describe(p)})" if isinstance(p, Junction) else _describe(p) for p in condition.parts
    ]
    return f" {condition.word} ".join(dict.fromkeys(parts))


def _by_remainder(condition: Condition) -> str | None:
    """Words for a condition on one symbol that, small sizes aside, repeats."""
    divisors = [part.right for c in comparisons(condition) for part in compounds(c.size)]
    constants = [divisor for divisor in divisors if isinstance(divisor, int)]
    involved = condition_symbols(condition)
    period = math.lcm(*constants)
    if len(involved) != 1 or constants != divisors or not 1 < period <= _MAX_PERIOD:
        return None
    (symbol,) = involved
    rounds = [
        [r for r in range(period) if holds(condition, {symbol: turn * period + r})]
        for turn in (4, 5, 1000)
    ]
    good = rounds[0]
    if any(other != good for other in rounds) or len(good) in (0, period):
        return None
    remainder = f"{symbol.name} % {period}"
    if len(good) == 1:
        return f"{remainder} == {good[0]}"
    if good == list(range(len(good))):
        return f"{remainder} < {len(good)}"
    return f"{remainder} in {tuple(good)}" if len(good) <= 4 else None


def _connected(facts: Facts, condition: Condition) -> tuple[list[Condition], set[Symbol]]:
    """The facts that share a symbol with the condition, at any remove, and all those symbols."""
    involved = set(condition_symbols(condition))
    guards: list[Condition] = []
    waiting = {guard: condition_symbols(guard) for guard in facts.assumed}
    while reached := [guard for guard, used in waiting.items() if used & involved]:
        for guard in reached:
            involved |= waiting.pop(guard)
        guards += reached
    return guards, involved


def _is_allowed(symbol: Symbol, value: int) -> bool:
    return value >= max(symbol.low or 0, symbol.origin is not Origin.OPAQUE)


def _constants(conditions: Sequence[Condition]) -> list[int]:
    sizes = [comparison.size for condition in conditions for comparison in comparisons(condition)]
    inner = [side for size in sizes for part in compounds(size) for side in (part.left, part.right)]
    numbers = {abs(c) for size in (*sizes, *inner) for c in terms(size).values()} - {1}
    return sorted(numbers)[-6:]


def _candidates(facts: Facts, symbol: Symbol, constants: list[int]) -> list[int]:
    low, high = facts.bounds.interval(symbol.size)
    low = int(max(low, 1))
    near = [n for c in constants for n in (c, c + 1, c - 1, 2 * c, 2 * c + 1, math.isqrt(c))]
    ratios = [a // b for a in constants for b in constants] + [
        a * b for a in constants for b in constants
    ]
    values = dict.fromkeys([*_ORDINARY, low, low + 1, low + 2, *near, *ratios, *range(10, 32)])
    return [value for value in values if low <= value <= high]


def _choices(candidates: list[list[int]]) -> Iterator[Sequence[int]]:
    """Ordinary sizes first, all different and then all alike; then a fixed random sample."""
    if not all(candidates):
        return
    for turn in range(max(map(len, candidates), default=1)):
        yield [values[(turn + n) % len(values)] for n, values in enumerate(candidates)]
        yield [values[turn % len(values)] for values in candidates]
    if len(candidates) == 2:
        yield from itertools.product(*(values[:30] for values in candidates))
    elif len(candidates) > 2:
        generator = random.Random(0)
        for attempt in range(_ATTEMPTS):
            yield [generator.choice(values[: 8 + attempt // 8]) for values in candidates]
