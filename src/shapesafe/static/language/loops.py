"""Loops. One of known length is unrolled; any other runs until what we know stops changing."""

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import Final, TypeAlias

from shapesafe.spec.conditions import (
    Comparison,
    Junction,
    comparisons,
    condition_symbols,
    holds,
    less,
)
from shapesafe.spec.sizes import Size, Symbol, as_symbol, symbols, terms
from shapesafe.static.language.assignment import assign
from shapesafe.static.language.failures import is_about_progress
from shapesafe.static.language.iteration import counted
from shapesafe.static.machine.forgetting import forget_assigned
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import VariableScope
from shapesafe.static.objects.heap import ITEMS, MISSING, ListValue, Mutable
from shapesafe.static.objects.truths import Flag, WhyUndecided, lost
from shapesafe.static.project.liveness import turn_locals
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.state.branching import branch, rejoin
from shapesafe.static.state.frames import Exits, Raised, Signal
from shapesafe.static.state.join import summarise
from shapesafe.static.state.store import Savepoint
from shapesafe.static.state.summaries import element_of, is_similar
from shapesafe.static.values import UNKNOWN, Many, Scalar, TensorValue, Value, is_size

Step: TypeAlias = Callable[[], Signal | None]

_MAX_PASSES: Final = 4
_MAX_WHILE_TURNS: Final = 256
_WHILE_FUEL: Final = 1_500
_CHEAP_FUEL: Final = 50
_REPETITION_FUEL: Final = 400
"""A loop that only counts, as over epochs, is not unrolled beyond this cost."""
_MAX_LAYERS: Final = 100
"""A loop with more turns than this is taken to be over time steps."""
_NUMBERS_FUEL: Final = 3_000


def is_spent(m: AbstractMachine, fuel: int, made: int, *, is_plain: bool) -> bool:
    """Whether to stop unrolling a loop that began with this much fuel and this many instances.

    Only one over plain numbers or tensors stops early: layers differ, and each is worth a look.
    """
    is_dear = fuel - m.fuel > _NUMBERS_FUEL and m.instances_made == made
    return m.fuel <= 0 or (is_dear and is_plain)


def for_loop(m: AbstractMachine, node: ast.For | ast.AsyncFor) -> Signal | None:
    iterable = m.evaluate(node.iter) if isinstance(node, ast.For) else Many()
    m.frame.node, m.frame.operands = node.iter, ()
    items = m.iterate(iterable)

    def step(item: Value) -> Signal | None:
        assign(m, node.target, item)
        return _turn(m, node.body)

    def turns() -> Signal | None:
        rest = items
        if isinstance(items, tuple):
            fuel, made, passes = m.fuel, m.instances_made, m.log.backward_passes
            modules = m.modules_made
            for done, item in enumerate(items):
                left, has_built = len(items) - done, m.instances_made > made
                if m.is_in_script and m.log.called:  # each step may make an image or a distribution
                    has_built = m.modules_made > modules
                is_point = type(item) is tuple and all(type(part) is int for part in item)
                is_count = type(item) is int and not m.log.called  # it picks out no layer
                is_plain = is_point or is_count or isinstance(item, float | Scalar | TensorValue)
                is_repetition = type(item) is int and (
                    (m.log.backward_passes > passes and left > 2)
                    or (not has_built and _is_repetition(m, node, fuel - m.fuel, left))
                )
                if is_repetition or is_spent(m, fuel, made, is_plain=is_plain):
                    rest = summarise(m, items[done:])
                    if isinstance(iterable, range) and m.is_in_script:
                        rest = counted(iterable[done:], has_begun=True)
                    break
                mark = m.store.mark() if done == 0 and type(item) is int else None
                if (signal := step(item)) is not None:
                    return signal
                if mark and fuel - m.fuel > _CHEAP_FUEL and _is_settled(m, node, mark):
                    break
            if type(iterable) is ListValue and iterable.kind == "list":
                now = iterable.items
                if isinstance(now, tuple) and len(now) > len(items):  # as a queue grows
                    rest = summarise(m, now)
        if isinstance(rest, Many):
            many = rest
            lengths = _lengths_after(m, node, many.length) if many.length is not None else {}
            if many.turns is None:
                _widen(m, node, lambda: step(element_of(many)))
            elif (signal := _first_to_last(m, node, many.turns, step)) is not None:
                return signal
            for grown, length in lengths.items():
                if isinstance(grown.items, Many):
                    m.store.write(grown, ITEMS, Many(grown.items.element, length))
        return None

    return _loop(m, node, turns)


def _is_repetition(m: AbstractMachine, node: ast.For | ast.AsyncFor, cost: int, left: int) -> bool:
    """Whether the turns that are left of a loop over ints would tell little for their cost."""
    if left > _MAX_LAYERS and cost > _REPETITION_FUEL and m.log.called:
        return True
    if m.is_in_script and left > 2 * _MAX_PASSES and cost > _CHEAP_FUEL and m.log.called:
        return True
    return cost > _REPETITION_FUEL and left > _MAX_PASSES and _only_counts(node)


def _first_to_last(
    m: AbstractMachine,
    node: ast.For | ast.AsyncFor,
    turns: tuple[Value, Value, Value],
    step: Callable[[Value], Signal | None],
) -> Signal | None:
    """Run the first turn, those in between as one, any in which a type changes, and the last."""
    first, middle, last = turns
    exits = _count_exits(m)
    if first is not None and (signal := step(first)) is not None:
        return signal
    special: dict[int, None] = {}
    counters: set[Symbol] = set()

    def step_between() -> Signal | None:
        item, seen = element_of(Many(middle)), len(m.log.turning_points)
        counter, end = (_counter_in(one) for one in (item, last))
        if counter is None or not isinstance(end, int):
            return step(item)
        m.path = m.path.assume(less(counter, end + (item is counter))) or m.path
        signal = step(item)
        if item is counter:
            counters.update(symbols(counter))
            special.update(
                dict.fromkeys(_turns_that_flip(m.log.turning_points[seen:], counter, end))
            )
        return signal

    def step_at(item: Value, words: str) -> Signal | None:
        moments = m.log.moments
        if m.frame.module.is_checked:
            m.log.moments += (f"{words} of the loop on {m.frame.module.source.place(node.lineno)}",)
        try:
            return step(item)
        finally:
            m.log.moments = moments

    _widen(m, node, step_between, runs_again=True)
    if is_size(last) and counters.isdisjoint(m.log.in_shapes):
        last = None  # it is a turn like the others
    if _count_exits(m) > exits or m.fuel <= 0:  # it may never get to the end
        if last is not None:
            branch(m, lost(), partial(step, last), lambda: None, suspect=True)
        return None
    for number in list(special)[:_MAX_PASSES]:
        branch(
            m, Flag(WhyUndecided.DATA), partial(step_at, number, f"in turn {number}"), lambda: None
        )
    return None if last is None else step_at(last, "in the last turn")


def _count_exits(m: AbstractMachine) -> int:
    return sum(len(exits.paths) for exits in m.frame.exits.values())


def _counter_in(item: Value) -> Size | None:
    """The item of a `range`, or the number that `enumerate` has given it."""
    number = item[0] if type(item) is tuple and item else item
    return number if is_size(number) else None


def _turns_that_flip(tests: list[Comparison | Junction], counter: Size, end: int) -> Iterator[int]:
    """Yield a value of the counter for each outcome of the tests that are about it alone."""
    if (symbol := as_symbol(counter)) is None:
        return
    for test in dict.fromkeys(test for test in tests if condition_symbols(test) == {symbol}):
        sizes = [comparison.size for comparison in comparisons(test)]
        limits = {abs(number) for size in sizes for number in terms(size).values()}
        near = sorted({limit + offset for limit in limits for offset in (-1, 0, 1)})
        inside = [number for number in near if (symbol.low or 0) <= number < end]
        with suppress(ZeroDivisionError):
            yield from {holds(test, {symbol: number}): number for number in inside[::-1]}.values()


def while_loop(m: AbstractMachine, node: ast.While) -> Signal | None:
    def step() -> Signal | None:
        turn, provisional = partial(_turn, m, node.body), is_about_progress(m, node.test)
        return branch(m, m.test(node.test), turn, lambda: None, provisional=provisional)

    def turns() -> Signal | None:
        fuel = m.fuel
        for _ in range(_MAX_WHILE_TURNS):
            if m.fuel <= max(fuel - _WHILE_FUEL, 0) or Signal.BREAK in m.frame.exits:
                break
            verdict = m.path.decide(m.test(node.test))
            if verdict is None:
                break
            if not verdict:
                return None
            if (signal := _turn(m, node.body)) is not None:
                return signal
        _widen(m, node, step)
        return None

    return _loop(m, node, turns)


def _is_settled(m: AbstractMachine, node: ast.For | ast.AsyncFor, mark: Savepoint) -> bool:
    """Whether the first turn changed nothing that the next could notice."""
    counter = getattr(node.target, "id", None)
    names = (part for line in node.body for part in nodes_in(line) if isinstance(part, ast.Name))
    if counter is None or any(name.id == counter for name in names):
        return False
    return not _changes_since(m, mark) and not m.frame.exits


def _changes_since(m: AbstractMachine, mark: Savepoint) -> list[tuple[Mutable, Hashable]]:
    before: dict[tuple[Mutable, Hashable], Value] = {}
    for target, key, old in m.store.overwritten(mark):
        before.setdefault((target, key), old)
    return [slot for slot, old in before.items() if _has_changed(m, *slot, old)]


def _lengths_after(
    m: AbstractMachine, node: ast.For | ast.AsyncFor, turns: Size
) -> dict[ListValue, Size]:
    """The lists to which each turn appends one item, and which it otherwise leaves alone."""
    parts = nodes_in(node)
    if any(isinstance(part, ast.Break | ast.Continue) for part in parts):
        return {}
    uses = Counter(part.id for part in parts if isinstance(part, ast.Name))
    lengths: dict[ListValue, Size] = {}
    for statement in node.body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "insert"))):
                grown = m.frame.scope.slots.get(name)
                if (
                    uses[name] == 1
                    and isinstance(grown, ListValue)
                    and isinstance(grown.items, tuple)
                ):
                    lengths[grown] = turns + len(grown.items)
    return lengths


def _only_counts(node: ast.For | ast.AsyncFor) -> bool:
    """Whether the loop's variable picks nothing out of a list, and names nothing."""
    counters = {part.id for part in nodes_in(node.target) if isinstance(part, ast.Name)}
    for part in nodes_in(node):
        is_getattr = isinstance(part, ast.Call) and getattr(part.func, "id", "") == "getattr"
        if is_getattr or (
            isinstance(part, ast.Subscript) and isinstance(part.value, ast.Attribute)
        ):
            used = (inner.id for inner in nodes_in(part) if isinstance(inner, ast.Name))
            if not counters.isdisjoint(used):
                return False
    return True


def _loop(
    m: AbstractMachine, node: ast.For | ast.AsyncFor | ast.While, turns: Step
) -> Signal | None:
    def whole() -> Signal | None:
        signal = turns()
        return m.run(node.orelse) if signal is None and node.orelse else signal

    m.frame.loops += 1
    try:
        return _until(m, Signal.BREAK, whole)
    finally:
        m.frame.loops -= 1
        if m.frame.module.is_main:
            m.observations.assume_throughout(node, m.log.assumptions)


def _turn(m: AbstractMachine, body: list[ast.stmt]) -> Signal | None:
    return _until(m, Signal.CONTINUE, lambda: m.run(body))


def _until(m: AbstractMachine, caught: Signal, action: Step) -> Signal | None:
    """Run the code that a `break` or a `continue` leaves, and gather the paths that did."""
    all_exits, base = m.frame.exits, m.path
    outer = all_exits.pop(caught, None)
    goes_on = True
    try:
        signal = action()
    except Raised:
        if caught not in all_exits:
            raise
        signal, goes_on = None, False
    finally:
        exits = all_exits.pop(caught, None)
        if outer:
            all_exits[caught] = outer
    if exits is None:
        return None if signal is caught else signal
    if signal is not None and signal is not caught:
        further = all_exits.setdefault(signal, Exits())
        further.paths.append(m.path)
        further.since, goes_on = further.since or m.store.mark(), False
    rejoin(m, exits, base, goes_on, None)
    return None


def _widen(
    m: AbstractMachine,
    node: ast.For | ast.AsyncFor | ast.While,
    step: Step,
    *,
    runs_again: bool = False,
) -> None:
    """Run a loop's body until the state reaches a fixed point, and forget what keeps changing."""
    findings, earlier = m.reporter.run.held, len(m.reporter.run.held)

    def run_pass(is_sure: bool) -> None:
        del findings[earlier:]  # only the last pass covers every turn
        test = Flag(WhyUndecided.DATA) if is_sure else lost()
        branch(m, test, step, lambda: None, provisional=not is_sure and m.is_in_script)

    for attempt in range(_MAX_PASSES):
        if m.fuel <= 0:
            break
        mark = m.store.mark()
        held = {v.first_form or v for v in m.frame.scope.slots.values() if type(v) is TensorValue}
        # The loop is taken to run once. Whether it runs again, we cannot tell.
        run_pass(is_sure=runs_again or not attempt)
        changed = _changes_since(m, mark)
        changed = [slot for slot in changed if not _is_forgotten_temporary(m, *slot, held)]
        if changed and m.is_in_script:
            own = turn_locals(node, m.frame.module.source.tree)
            changed = [
                slot for slot in changed if slot[0] is not m.frame.scope or slot[1] not in own
            ]
        if not changed:
            return
        if attempt >= _MAX_PASSES - 2:
            for target, key in changed:
                if target is not m.replaced:
                    m.store.write(target, key, Many() if key is ITEMS else UNKNOWN)
    forget_assigned(m, [node])
    run_pass(is_sure=False)
    forget_assigned(m, [node])


def _has_changed(m: AbstractMachine, target: Mutable, key: Hashable, old: Value) -> bool:
    if old is MISSING and (isinstance(target, VariableScope) or target is m.world):
        return False
    return not is_similar(
        key if old is MISSING and target is m.replaced else old, target.slots.get(key, MISSING)
    )


def _is_forgotten_temporary(
    m: AbstractMachine, target: Mutable, key: Hashable, held: set[TensorValue]
) -> bool:
    """Whether a turn forgot a tensor that no variable held before it, as when it logs a loss."""
    now = target.slots.get(key) if target is m.replaced else None
    if not isinstance(now, TensorValue) or now.is_parameter or key in held:
        return False
    return now.dtype is None and now.device is None
