"""The `match` statement."""

import ast
from collections.abc import Sequence

from shapesafe.static.language.names import store
from shapesafe.static.language.truth import compare, equals, truth
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.heap import ListValue
from shapesafe.static.objects.truths import Truth, both, either, lost
from shapesafe.static.state.branching import branch
from shapesafe.static.state.frames import Signal
from shapesafe.static.values import UNKNOWN, Value


def match_statement(m: AbstractMachine, node: ast.Match) -> Signal | None:
    return _cases(m, m.evaluate(node.subject), node.cases)


def _cases(m: AbstractMachine, subject: Value, cases: Sequence[ast.match_case]) -> Signal | None:
    if not cases:
        return None
    case = cases[0]
    fits = _fits(m, case.pattern, m.settle(subject))
    if case.guard and fits is not False:
        fits = both(fits, m.test(case.guard))
    return branch(m, fits, lambda: m.run(case.body), lambda: _cases(m, subject, cases[1:]))


def _fits(m: AbstractMachine, pattern: ast.pattern, subject: Value) -> Truth:
    """Return whether the subject matches the pattern, and bind the pattern's names."""
    items = subject.items if isinstance(subject, ListValue) and subject.kind == "list" else subject
    match pattern:
        case ast.MatchValue(value=node):
            return equals(m, subject, m.evaluate(node))
        case ast.MatchSingleton(value=constant):
            return truth(m, compare(m, ast.Is(), subject, constant))
        case ast.MatchOr(patterns=options):
            return either(*(_fits(m, option, subject) for option in options))
        case ast.MatchAs(pattern=inner, name=name):
            if name:
                store(m, name, subject)
            return _fits(m, inner, subject) if inner else True
        case ast.MatchClass(cls=cls, patterns=[], kwd_attrs=names, kwd_patterns=parts):
            is_one = truth(
                m, m.call(m.resolve("builtins.isinstance"), (subject, m.evaluate(cls)), {})
            )
            pairs = zip(names, parts, strict=True)
            return is_one and both(
                is_one, *(_fits(m, p, m.attribute(subject, n)) for n, p in pairs)
            )
        case ast.MatchSequence(patterns=parts) if isinstance(items, tuple):
            if not any(isinstance(part, ast.MatchStar) for part in parts):
                fits = (_fits(m, *pair) for pair in zip(parts, items, strict=True))
                return len(parts) == len(items) and both(*fits)
    for part in ast.walk(pattern):
        if name := getattr(part, "name", None) or getattr(part, "rest", None):
            store(m, name, UNKNOWN)
    return lost()
