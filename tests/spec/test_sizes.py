"""The size algebra, against plain integers."""

import itertools
import operator
import random

import pytest

from shapesafe.spec import conditions as c
from shapesafe.spec.facts import Facts
from shapesafe.spec.sizes import (
    Origin,
    as_symbol,
    ceil_divide,
    evaluate,
    is_opaque,
    maximum,
    minimum,
    opaque,
    symbol,
)
from shapesafe.spec.witness import find_failure, find_success, phrase, witness_text

a, b, n = symbol("a"), symbol("b"), symbol("n", Origin.ARGUMENT, None)
SYMBOLS = [as_symbol(size) for size in (a, b, n)]
POINTS = [
    dict(zip(SYMBOLS, values, strict=True))
    for values in itertools.product((1, 2, 3, 4, 6, 9), (1, 2, 3, 4, 8), (-3, 0, 1, 2, 5))
]
OPERATIONS = [(op, op) for op in (operator.add, operator.sub, operator.mul)] * 2 + [
    *[(operator.floordiv, operator.floordiv)] * 3,
    (operator.mod, operator.mod),
    (minimum, min),
    (maximum, max),
]
RELATIONS = [
    *[(c.equal, operator.eq)] * 3,
    (c.unequal, operator.ne),
    (c.at_least, operator.ge),
    (c.less, operator.lt),
]


def lift(function, left, right):
    """Apply it at each point. None stands where a divisor was 0."""
    divides = function in (operator.floordiv, operator.mod)
    return [
        None if x is None or y is None or (divides and y == 0) else function(x, y)
        for x, y in zip(left, right, strict=True)
    ]


def random_size(rng, depth):
    """A size, and its value at each point by plain arithmetic."""
    if depth == 0 or rng.random() < 0.2:
        size = rng.choice([a, a, a, b, b, n, 1, 2, 2, 3, 4, -2])
        return size, [evaluate(size, point) for point in POINTS]
    (left, xs), (right, ys) = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(OPERATIONS)
    return (left, xs) if right == 0 else (symbolic(left, right), lift(plain, xs, ys))


def random_condition(rng):
    (left, xs), (right, ys) = random_size(rng, rng.randint(0, 2)), random_size(rng, 1)
    if rng.random() < 0.2 and right != 0:
        return c.divisible(left, right), lift(
            operator.eq, lift(operator.mod, xs, ys), [0] * len(xs)
        )
    symbolic, plain = rng.choice(RELATIONS)
    condition, truths = symbolic(left, right), lift(plain, xs, ys)
    if rng.random() < 0.2:
        other, more = random_condition(rng)
        join, word = rng.choice([(c.all_of, operator.and_), (c.any_of, operator.or_)])
        return join(condition, other), lift(word, truths, more)
    return condition, truths


def test_arithmetic_and_text_agree_with_integers():
    rng = random.Random(0)
    for _ in range(500):
        size, expected = random_size(rng, 4)
        code = compile(str(size), "size", "eval")
        for point, value in list(zip(POINTS, expected, strict=True))[::7]:
            if value is not None and not is_opaque(size):
                assert evaluate(size, point) == value, size
                assert eval(code, {s.name: v for s, v in point.items()}) == value, size


@pytest.mark.parametrize("seed", range(2))
def test_what_facts_decide_is_true_of_integers(seed):
    rng, decided = random.Random(seed), 0
    for _ in range(300):
        facts, allowed = Facts(), range(len(POINTS))
        for _ in range(4):
            condition, truths = random_condition(rng)
            allowed = [i for i in allowed if truths[i] is not None]
            if (verdict := facts.decide(condition)) is not None:
                decided += 1
                assert all(truths[i] == verdict for i in allowed), (facts.assumed, condition)
            size, values = random_size(rng, 2)
            if not is_opaque(simple := facts.simplify(size)):
                for i in allowed:
                    assert values[i] is None or evaluate(simple, POINTS[i]) == values[i]
            allowed = [i for i in allowed if truths[i]]
            earlier, facts = facts, facts.assume(condition)
            if facts is None:
                assert not allowed, (earlier.assumed, condition)
                break
    assert decided > 200


def test_witnesses_pass_the_guards_and_fail_the_condition():
    rng, found = random.Random(2), 0
    for _ in range(200):
        guard, condition = random_condition(rng)[0], random_condition(rng)[0]
        facts = Facts().assume(guard)
        if facts and (witness := find_failure(facts, condition)):
            found += 1
            assert min(witness.values()) >= 1
            assert not c.holds(condition, witness)
            assert not c.condition_symbols(guard) <= witness.keys() or c.holds(guard, witness)
    assert found > 50


def test_equal_sizes_share_a_normal_form():
    assert (a + b) * (a - b) == a**2 - b * b
    assert a // 2 // 2 == a // 4
    assert (a + 2 - 3) // 2 + 1 == ceil_divide(a, 2) == -(-a // 2)
    assert a * (b + 1) * n // (a * b + a) == n
    assert (4 * a + 1) % 2 == 1
    assert a - a == 0


@pytest.mark.parametrize(
    ("guard", "condition", "verdict"),
    [
        (True, c.equal(a, b), None),
        (True, c.equal(a, a // 2), False),
        (True, c.equal(a * b, 2 * a * b), False),
        (True, c.equal(a // 2 + (a + 1) // 2, a), True),
        (True, c.at_least(a * b, a), True),
        (True, c.less(a % b, b), True),
        (True, c.at_most(minimum(a, b), a), True),
        (c.divisible(a, b), c.equal(b * (3 * a // b), 3 * a), True),
        (c.divisible(a, 4), c.equal(2 * (a // 2), a), True),
        (c.divisible(a, 4), c.equal(a, 6), False),
        (c.at_most(a, b), c.equal(minimum(a, b) + 1, a + 1), True),
        (c.unequal(a, 1), c.greater(a, 1), True),
        (c.equal(a * b, 12), c.equal(a * b * n, 12 * n), True),
    ],
)
def test_decides(guard, condition, verdict):
    assert Facts().assume(guard).decide(condition) is verdict


def test_simplified_sizes_keep_the_users_names():
    facts = Facts().assume(c.divisible(a, b))
    assert facts.simplify(b * (a // b)) == a
    assert facts.simplify(a // b) == a // b


def test_join_keeps_what_both_paths_know():
    start = Facts().assume(c.divisible(a, 2))
    joined = start.assume(c.equal(b, 1)).join(start.assume(c.unequal(b, 1)))
    assert joined.decide(c.divisible(a, 2)) is True
    assert joined.decide(c.equal(b, 1)) is None


def test_phrases():
    assert phrase(Facts(), c.equal(4 * (a // 4), a)) == "only when a % 4 == 0"
    assert phrase(Facts(), c.equal(b * (a // b), a)) == "only when a % b == 0"
    assert phrase(Facts(), c.unequal(a, 1)) == "not when a == 1"
    assert phrase(Facts(), c.equal(a * b, 32 * b)) == "only when a == 32"


def test_witnesses():
    assert witness_text(find_failure(Facts(), c.unequal(a, 1))) == "a=1"
    assert witness_text(find_success(Facts(), c.equal(16 * (a // 4), 3200))) == "a=800"
    assert find_failure(Facts().assume(c.divisible(a, 4)), c.divisible(a, 2)) is None
    assert find_failure(Facts(), c.equal(a, opaque())) is None


def test_runaway_sizes_become_opaque():
    size = a
    for _ in range(50):
        size = size * size + b
    assert is_opaque(size)
