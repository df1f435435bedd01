"""Comprehensions and generator expressions. The latter are run at once."""

import ast
from collections.abc import Callable, Sequence
from functools import partial

from shapesafe.spec.sizes import Size
from shapesafe.static.language.assignment import assign
from shapesafe.static.language.loops import is_spent
from shapesafe.static.language.sets import new_set
from shapesafe.static.language.subscripts import set_entry
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import VariableScope
from shapesafe.static.objects.heap import MAX_ITEMS, REST, Items
from shapesafe.static.objects.truths import Flag, WhyUndecided, both
from shapesafe.static.state.branching import choose
from shapesafe.static.state.join import summarise
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import UNKNOWN, Many, Scalar, TensorValue, Value


def sequence(m: AbstractMachine, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Value:
    items = _collect(m, node.generators, lambda: m.evaluate(node.elt))
    if isinstance(node, ast.SetComp):
        return new_set(m, items)
    return m.new_list(items, "list" if isinstance(node, ast.ListComp) else "iterator")


def mapping(m: AbstractMachine, node: ast.DictComp) -> Value:
    pairs = _collect(m, node.generators, lambda: (m.evaluate(node.key), m.evaluate(node.value)))
    if isinstance(pairs, Many):
        return m.new_dict({REST: UNKNOWN})
    table = m.new_dict({})
    for pair in pairs:
        assert isinstance(pair, tuple)
        set_entry(m, table, *pair)
    return table


class _Collector:
    def __init__(self, m: AbstractMachine, produce: Callable[[], Value]) -> None:
        self.m = m
        self.produce = produce
        self.items: list[Value] = []
        self.is_exact = True
        self.length: Size | None = None

    def loop(self, clauses: Sequence[ast.comprehension]) -> Value:
        m = self.m
        if not clauses:
            self.items.append(self.produce())
            return None
        items = m.iterate(m.evaluate(clauses[0].iter))
        if isinstance(items, tuple):
            fuel, made = m.fuel, m.instances_made
            for done, item in enumerate(items):
                is_plain = isinstance(item, int | float | Scalar | TensorValue)
                if is_spent(m, fuel, made, is_plain=is_plain) or len(self.items) > MAX_ITEMS:
                    items = summarise(m, items[done:])
                    break
                self._step(clauses, item)
        if isinstance(items, Many):
            self.is_exact, self.length, many = False, items.length, items
            middle_and_last = many.turns[1:] if many.turns else ()
            is_ended = middle_and_last and middle_and_last[1] is not None
            for item in middle_and_last if is_ended else (many.element,):
                step = partial(self._step, clauses, element_of(Many(item)))
                choose(m, Flag(WhyUndecided.DATA), step, lambda: None)
        return None

    def _step(self, clauses: Sequence[ast.comprehension], item: Value) -> Value:
        m = self.m
        m.fuel -= 1
        assign(m, clauses[0].target, item)
        passes = both(*(m.test(test) for test in clauses[0].ifs[:1]))
        for test in clauses[0].ifs[1:]:
            passes = passes and both(passes, m.test(test))
        self.is_exact = self.is_exact and m.path.decide(passes) is not None
        return choose(m, passes, lambda: self.loop(clauses[1:]), lambda: None)


def _collect(
    m: AbstractMachine, clauses: Sequence[ast.comprehension], produce: Callable[[], Value]
) -> Items:
    frame = m.frame
    outer = frame.scope
    frame.scope = VariableScope(m.store.clock, {}, outer, outer.module)
    collector = _Collector(m, produce)
    try:
        collector.loop(clauses)
    finally:
        frame.scope = outer
    if collector.is_exact:
        return tuple(collector.items)
    is_plain = len(clauses) == 1 and not clauses[0].ifs
    return Many(summarise(m, collector.items).element, collector.length if is_plain else None)
