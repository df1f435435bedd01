"""Conditions on sizes. One that needs no facts to decide is a plain `bool`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from shapesafe.spec.size_text import as_remainder, operand_text
from shapesafe.spec.sizes import (
    Compound,
    Polynomial,
    Size,
    Symbol,
    as_atom,
    evaluate,
    from_terms,
    symbols,
)

Relation: TypeAlias = Literal["==", "!=", ">="]


@dataclass(frozen=True)
class Comparison:
    """`size == 0`, `size != 0` or `size >= 0`. Build one with `equal`, `at_least` and so on."""

    size: Polynomial
    relation: Relation

    def __str__(self) -> str:
        for candidate in (self.size, -self.size) if self.relation != ">=" else ():
            if remainder := as_remainder(candidate):
                left, right = remainder
                return f"{operand_text(left)} % {operand_text(right)} {self.relation} 0"
        left = from_terms((m, c) for m, c in self.size.terms.items() if c > 0)
        right = left - self.size
        if isinstance(left, int):
            return f"{right} {self.relation.replace('>', '<')} {left}"
        return f"{left} {self.relation} {right}"


@dataclass(frozen=True)
class Junction:
    """Two or more conditions, joined by `and` or by `or`."""

    word: Literal["and", "or"]
    parts: tuple["Comparison | Junction", ...]

    def __str__(self) -> str:
        texts = (f"({part})" if isinstance(part, Junction) else str(part) for part in self.parts)
        return f" {self.word} ".join(texts)


Condition: TypeAlias = bool | Comparison | Junction


def compare_with_zero(size: Size, relation: Relation) -> Condition:
    if isinstance(size, int):
        return size >= 0 if relation == ">=" else (size == 0) == (relation == "==")
    variable = {monomial: c for monomial, c in size.terms.items() if monomial}
    scale = math.gcd(*variable.values())
    if relation != ">=":
        if size.terms.get((), 0) % scale:
            return relation == "!="
        if variable[min(variable)] < 0:
            scale = -scale
    if scale != 1:
        size = Polynomial({m: c // scale for m, c in size.terms.items() if c // scale})
    return Comparison(size, relation)


def equal(left: Size, right: Size) -> Condition:
    if left == right:
        return True
    for one, other in ((left, right), (right, left)):
        atom = as_atom(one)
        if (
            isinstance(atom, Compound)
            and atom.operation != "//"
            and other in (atom.left, atom.right)
        ):
            rival = atom.right if other == atom.left else atom.left
            return at_most(other, rival) if atom.operation == "min" else at_least(other, rival)
    return compare_with_zero(left - right, "==")


def unequal(left: Size, right: Size) -> Condition:
    return negate(equal(left, right))


def at_least(left: Size, right: Size) -> Condition:
    return compare_with_zero(left - right, ">=")


def at_most(left: Size, right: Size) -> Condition:
    return at_least(right, left)


def greater(left: Size, right: Size) -> Condition:
    return at_least(left, right + 1)


def less(left: Size, right: Size) -> Condition:
    return at_least(right, left + 1)


def divisible(size: Size, divisor: Size) -> Condition:
    return divisor != 0 and equal(size % divisor, 0)


def all_of(*conditions: Condition) -> Condition:
    return _join("and", conditions)


def any_of(*conditions: Condition) -> Condition:
    return _join("or", conditions)


def _join(word: Literal["and", "or"], conditions: tuple[Condition, ...]) -> Condition:
    neutral = word == "and"
    parts: dict[Comparison | Junction, None] = {}
    for condition in conditions:
        if isinstance(condition, bool):
            if condition != neutral:
                return condition
        elif isinstance(condition, Junction) and condition.word == word:
            parts.update(dict.fromkeys(condition.parts))
        else:
            parts[condition] = None
    return Junction(word, tuple(parts)) if len(parts) > 1 else next(iter(parts), neutral)


def negate(condition: Condition) -> Condition:
    if isinstance(condition, bool):
        return not condition
    if isinstance(condition, Junction):
        return (any_of if condition.word == "and" else all_of)(*map(negate, condition.parts))
    if condition.relation == ">=":
        return compare_with_zero(-condition.size - 1, ">=")
    return Comparison(condition.size, "!=" if condition.relation == "==" else "==")


def comparisons(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    elif isinstance(condition, Junction):
        for part in condition.parts:
            yield from comparisons(part)


def condition_symbols(condition: Condition) -> frozenset[Symbol]:
    return symbols(*(comparison.size for comparison in comparisons(condition)))


def map_comparisons(condition: Condition, change: Callable[[Comparison], Condition]) -> Condition:
    if isinstance(condition, Junction):
        return _join(condition.word, tuple(map_comparisons(p, change) for p in condition.parts))
    return condition if isinstance(condition, bool) else change(condition)


def map_sizes(condition: Condition, change: Callable[[Size], Size]) -> Condition:
    return map_comparisons(condition, lambda c: compare_with_zero(change(c.size), c.relation))


def holds(condition: Condition, values: Mapping[Symbol, int]) -> bool:
    """The condition's value. Every symbol must have one; a divisor of 0 raises."""
    if isinstance(condition, Junction):
        return (all if condition.word == "and" else any)(holds(p, values) for p in condition.parts)
    if isinstance(condition, bool):
        return condition
    return compare_with_zero(evaluate(condition.size, values), condition.relation) is True
