"""Built-ins, `itertools` and `functools.reduce`: functions over iterables."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shapesafe.spec.conditions import at_least
from shapesafe.spec.sizes import opaque
from shapesafe.static.language.arguments import has_spread
from shapesafe.static.language.arithmetic import binary, concatenate
from shapesafe.static.language.iteration import entries
from shapesafe.static.language.truth import truth
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.definitions import DictValue, Instance
from shapesafe.static.objects.heap import (
    ITEMS,
    MAX_ITEMS,
    MISSING,
    Conditional,
    Items,
    ListValue,
    Spread,
)
from shapesafe.static.objects.truths import both, either, lost
from shapesafe.static.state.aliases import escape
from shapesafe.static.state.branching import choose, each_option
from shapesafe.static.state.join import Join, elements, summarise
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import UNKNOWN, Many, OpenShape, TensorValue, Value, is_size


def _iterator(m: AbstractMachine, items: Items) -> ListValue:
    return m.new_list(items, "iterator")


@native("builtins", "len")
def length(m: AbstractMachine, value: Value) -> Value:
    match value:
        case tuple() | str() | bytes():
            return len(value)
        case range():
            return len(value) if not value[2**62 :] else opaque()
        case ListValue(items=items) | (Many() as items):
            return len(items) if isinstance(items, tuple) else items.length or opaque()
        case TensorValue():
            return m.call_method(value, "size", 0)
        case DictValue() if (pairs := entries(m, value)) is not None:
            return len(pairs)
        case OpenShape():
            return value.axes.rank + len(value.before + value.after)
        case Conditional():
            return each_option(m, value, lambda option: length(m, option))
        case Instance() if value.cls.record == "namedtuple":
            return len(value.cls.fields)
        case Instance() if is_size(size := m.call_method(value, "__len__")):
            return size
    m.possible_raises += 1
    return opaque()


@native("builtins", "range")
def numbers(m: AbstractMachine, *bounds: Value) -> Value:
    simple = [m.path.facts.simplify(bound) if is_size(bound) else bound for bound in bounds]
    known = [bound for bound in simple if isinstance(bound, int)]
    if 1 <= len(known) == len(bounds) <= 3 and 0 not in known[2:]:
        return range(*known)
    start, step = (0 if len(simple) == 1 else simple[0]), [*simple[2:], 1][0]
    rises = all(is_size(part) and m.path.decide(at_least(part, 0)) for part in (start, step))
    stop = simple[len(simple) > 1] if simple else None
    count = stop - start if is_size(stop) and is_size(start) and step == 1 else None
    is_count = count is not None and m.path.decide(at_least(count, 0))
    return Many(opaque(0 if rises else None), count if is_count else None)


@native("builtins", "iter")
def to_iterator(m: AbstractMachine, iterable: Value) -> Value:
    is_one = isinstance(iterable, ListValue) and iterable.kind == "iterator"
    return iterable if is_one else _iterator(m, m.iterate(iterable))


@native("builtins", "next")
def take_next(m: AbstractMachine, iterator: Value, default: Value = MISSING) -> Value:
    items = iterator.items if isinstance(iterator, ListValue) else Many()
    if isinstance(iterator, ListValue) and isinstance(items, tuple) and items:
        m.store.write(iterator, ITEMS, items[1:])
        return m.settle(items[0])
    if isinstance(iterator, ListValue) and isinstance(items, Many) and items.turns:
        m.store.write(iterator, ITEMS, Many(items.element))
        return items.turns[0]
    m.possible_raises += 1
    if isinstance(items, tuple):
        return UNKNOWN if default is MISSING else default
    return element_of(items) if default is MISSING else Join(m).values(element_of(items), default)


@native("builtins", "enumerate")
def numbered(m: AbstractMachine, iterable: Value, start: Value = 0) -> Value:
    items = m.iterate(iterable)
    if isinstance(items, Many):
        turns = None
        if items.turns and type(start) is int and start >= 0:
            first, middle, last = items.turns
            end = start + items.length - 1 if items.length else opaque(start)
            turns = (
                (start, first),
                (opaque(start + 1), middle),
                None if last is None else (end, last),
            )
        return Many((opaque(0 if start in (0, 1) else None), items.element), items.length, turns)
    return _iterator(m, tuple((binary(m, "add", start, i), item) for i, item in enumerate(items)))


@native("builtins", "zip", spread=True)
def zipped(m: AbstractMachine, *iterables: Value, strict: Value = False) -> Value:
    match iterables:
        case [Spread(element=tuple() as row, length=length)]:  # as a `collate_fn` takes its columns
            return _iterator(m, tuple(Many(item, length) for item in row))
    if has_spread(iterables):
        return Many(escape(m, *iterables))
    return _iterator(m, _zip(m, [m.iterate(iterable) for iterable in iterables]))


def _zip(m: AbstractMachine, columns: list[Items]) -> Items:
    known = [column for column in columns if isinstance(column, tuple)]
    if len(known) == len(columns) or () in known:
        return tuple(zip(*known, strict=False))
    lengths = {column.length if isinstance(column, Many) else None for column in columns}
    row = tuple(summarise(m, elements(column)).element for column in columns)
    return Many(row, lengths.pop() if len(lengths) == 1 else None)


@native("builtins", "reversed")
def backwards(m: AbstractMachine, sequence: Value) -> Value:
    items = m.iterate(sequence)
    return _iterator(m, items[::-1] if isinstance(items, tuple) else replace(items, turns=None))


def _apply(m: AbstractMachine, items: Items, action: Callable[[Value], Value]) -> Items:
    if isinstance(items, tuple):
        return tuple(action(m.settle(item)) for item in items)
    results: list[Value] = []
    choose(m, lost(), lambda: results.append(action(element_of(items))), lambda: None)
    return Many(summarise(m, results).element, items.length)


@native("builtins", "map")
def mapped(m: AbstractMachine, function: Value, *iterables: Value) -> Value:
    rows = _zip(m, [m.iterate(iterable) for iterable in iterables])
    return _iterator(
        m,
        _apply(
            m, rows, lambda row: m.call(function, row, {}) if isinstance(row, tuple) else UNKNOWN
        ),
    )


@native("itertools", "starmap")
def star_mapped(m: AbstractMachine, function: Value, iterable: Value) -> Value:
    def apply(row: Value) -> Value:
        args = m.iterate(row)
        return m.call(function, args if isinstance(args, tuple) else (Spread(args.element),), {})

    return _iterator(m, _apply(m, m.iterate(iterable), apply))


@native("builtins", "filter")
def filtered(m: AbstractMachine, function: Value, iterable: Value) -> Value:
    items = m.iterate(iterable)
    if isinstance(items, Many):
        return Many(items.element)
    marks = _apply(
        m, items, lambda item: item if function is None else m.call(function, (item,), {})
    )
    verdicts = [m.path.decide(truth(m, mark)) for mark in elements(marks)]
    kept = tuple(
        item for item, verdict in zip(items, verdicts, strict=True) if verdict is not False
    )
    return _iterator(m, summarise(m, kept) if None in verdicts else kept)


@native("builtins", "all")
def every(m: AbstractMachine, iterable: Value) -> Value:
    items = m.iterate(iterable)
    if isinstance(items, Many):
        return items.element is True or lost()
    return both(*(truth(m, item) for item in items))


@native("builtins", "any")
def some(m: AbstractMachine, iterable: Value) -> Value:
    items = m.iterate(iterable)
    if isinstance(items, Many):
        return items.element is not False and lost()
    return either(*(truth(m, item) for item in items))


def sort_items(m: AbstractMachine, items: Items, key: Value, reverse: Value) -> Items:
    keys: Any = items if key is None else _apply(m, items, lambda item: m.call(key, (item,), {}))
    kinds = (int | float, str)
    is_plain = isinstance(keys, tuple) and any(all(isinstance(k, t) for k in keys) for t in kinds)
    if isinstance(items, tuple) and isinstance(reverse, bool) and is_plain:
        order = sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)
        return tuple(items[position] for position in order)
    return summarise(m, elements(items))


@native("builtins", "sorted")
def in_order(
    m: AbstractMachine, iterable: Value, key: Value = None, reverse: Value = False
) -> Value:
    return m.new_list(sort_items(m, m.iterate(iterable), key, reverse))


@native("functools", "reduce")
def reduced(m: AbstractMachine, function: Value, iterable: Value, *initial: Value) -> Value:
    items = m.iterate(iterable)
    if isinstance(items, Many) or not (initial or items):
        return UNKNOWN
    result, *rest = (*initial, *items)
    for item in rest:
        result = m.call(function, (result, m.settle(item)), {})
    return result


@native("itertools", "accumulate")
def accumulated(
    m: AbstractMachine, iterable: Value, func: Value = None, *, initial: Value = None
) -> Value:
    items = m.iterate(iterable)
    if isinstance(items, Many):
        return Many()
    step = m.resolve("operator.add") if func is None else func
    totals = itertools.accumulate(items, lambda a, b: m.call(step, (a, b), {}), initial=initial)
    return _iterator(m, tuple(totals))


@native("itertools", "repeat")
def repeated(m: AbstractMachine, item: Value, times: Value = None) -> Value:
    if isinstance(times, int) and times <= MAX_ITEMS:
        return _iterator(m, (item,) * max(times, 0))
    return summarise(m, [item])


@native("itertools", "cycle")
def cycled(m: AbstractMachine, iterable: Value) -> Value:
    return _iterator(m, summarise(m, elements(m.iterate(iterable))))


@native("itertools", "chain")
def chained(m: AbstractMachine, *iterables: Value) -> Value:
    items: Items = ()
    for iterable in iterables:
        items = concatenate(m, items, m.iterate(iterable))
    return _iterator(m, items)


@native("itertools.chain", "from_iterable")
def chained_from(m: AbstractMachine, iterables: Value) -> Value:
    parts = m.iterate(iterables)
    return chained(m, *parts) if isinstance(parts, tuple) else Many()


@native("itertools", "pairwise")
def neighbours(m: AbstractMachine, iterable: Value) -> Value:
    items = m.iterate(iterable)
    return _iterator(m, tuple(itertools.pairwise(items)) if isinstance(items, tuple) else Many())


@native("itertools", "product")
def combinations(m: AbstractMachine, *iterables: Value, repeat: Value = 1) -> Value:
    columns = [m.iterate(iterable) for iterable in iterables]
    known = [column for column in columns if isinstance(column, tuple)]
    if len(known) < len(columns) or not isinstance(repeat, int) or repeat not in range(9):
        return Many()
    return _iterator(
        m, tuple(itertools.islice(itertools.product(*known, repeat=repeat), MAX_ITEMS + 1))
    )


@native("itertools", "islice")
def sliced(m: AbstractMachine, iterable: Value, *bounds: Value) -> Value:
    items = m.iterate(iterable)
    known = [bound for bound in bounds if bound is None or (isinstance(bound, int) and bound >= 0)]
    if isinstance(items, tuple) and len(known) == len(bounds) and len(bounds) in (1, 2):
        return _iterator(m, items[slice(*known)])
    return summarise(m, elements(items))
