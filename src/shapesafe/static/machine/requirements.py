"""Turns what an operator needs into an error, a warning, a new fact or silence."""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NoReturn

from shapesafe.spec.conditions import (
    Comparison,
    Condition,
    Junction,
    condition_symbols,
    equal,
    negate,
)
from shapesafe.spec.facts import Facts
from shapesafe.spec.findings import Code
from shapesafe.spec.shapes import is_batch_axis
from shapesafe.spec.sizes import Origin, Polynomial, Size, as_atom, compounds, opaque
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import Bound
from shapesafe.static.objects.heap import ListValue
from shapesafe.static.objects.truths import WhyUndecided, uncertainty_of
from shapesafe.static.reporting.reporter import users_frame
from shapesafe.static.reporting.wording import subject_of
from shapesafe.static.rules.call import Failed, Message, OperatorCall
from shapesafe.static.values import DeviceValue, DType, TensorValue, Unknown, Value


class _Meaning(IntEnum):
    """What an undecided requirement says about the model."""

    LIMIT = auto()
    """It is about the constructor's arguments, or is a bound such as a longest sequence."""
    FIX = auto()
    """The model fixes an axis, as a `Linear` fixes its input's width."""
    RESTRICTION = auto()
    """The annotations promise more than the code does."""


class CallSite(OperatorCall):
    """The operation that the machine is in the middle of."""

    def __init__(self, m: AbstractMachine, name: str, arguments: Sequence[Value] = ()) -> None:
        self._m = m
        self._arguments = arguments
        self.name = name
        self._asked: tuple[Condition, ...] = ()
        """What the rule has had decided while something was only assumed."""

    @property
    def subject(self) -> str:
        frame = users_frame(self._m)
        return subject_of(frame) if frame else self.name

    @property
    def facts(self) -> Facts:
        return self._m.path.facts

    @property
    def autocast(self) -> DType | Unknown | None:
        return self._m.modes.autocast

    @property
    def grad_enabled(self) -> bool | None:
        return self._m.modes.grad_enabled

    @property
    def default_device(self) -> DeviceValue | None:
        return self._m.modes.default_device

    @property
    def default_dtype(self) -> DType:
        return self._m.modes.default_dtype

    def decide(self, condition: Condition) -> bool | None:
        m = self._m
        if m.log.assumptions:
            self._asked += (condition,)
        return m.path.decide(condition)

    def require(
        self, condition: Condition, code: Code, message: Message, *, domain: bool = False
    ) -> None:
        if condition is True:
            return
        m = self._m
        remaining = m.path.facts.remainder(condition)
        if remaining is True:
            return
        path = m.path.assume(condition)
        if path is None or remaining is False:
            self._asked += (condition,)
            self.fail(code, _text(message))
        if not domain and uncertainty_of(remaining) is not WhyUndecided.LOST:
            meaning = _meaning(remaining, m)
            if meaning is not _Meaning.RESTRICTION and self._equates_activations(remaining):
                meaning = _Meaning.RESTRICTION
            if meaning is _Meaning.RESTRICTION:
                m.reporter.unless(condition, code, _text(message))
            elif meaning is _Meaning.FIX:
                m.reporter.run.fixes += [remaining, *_solutions(remaining, path.facts)]
        m.reporter.attempts += 1
        m.path = path

    def _equates_activations(self, condition: Comparison | Junction) -> bool:
        """Whether this fixes an axis only so that tensors made from the inputs agree.

        A layer or a table may have been made for the axis. That is ruled out if each of the tensors
        has the axis, and they differ in where; or if they are batches that no layer has touched.
        """
        m, own = self._m, self._m.reporter.run.axes
        symbols = condition_symbols(condition)
        axes = {one for one in symbols if one.origin is Origin.AXIS and one.size in own}
        items = (
            a for arg in self._arguments for a in (arg if isinstance(arg, list | tuple) else [arg])
        )
        operands = [item for item in items if isinstance(item, TensorValue)]
        if len(axes) != 1 or not _is_equality(condition) or any(t.is_parameter for t in operands):
            return False
        if len({symbol.name for symbol in symbols}) < len(symbols):
            return False  # one name in two annotations
        held = [
            {
                s
                for n in t.sizes or ()
                if isinstance(n, Polynomial)
                for s in n.symbols
                if s.size in own
            }
            for t in operands
        ]
        activations = [tensor for tensor, found in zip(operands, held, strict=True) if found]
        if len(activations) < 2:
            return False
        if all(axes <= found for found in held if found):
            return True
        has_layer = (
            m.reporter.run.instance or m.log.called or any(t.requires_grad for t in operands)
        )
        is_one_batch = len({tensor.size(0) for tensor in activations}) == 1
        return is_one_batch and not (has_layer or symbols - axes)

    def fail(self, code: Code, message: str) -> NoReturn:
        m = self._m
        for condition in self._asked if m.log.assumptions else ():
            if Facts().decide(condition) is None:  # what was only assumed is no proof
                symbols = condition_symbols(condition)
                m.log.guesses += [s for s in m.log.assumptions if condition_symbols(s) & symbols]
        m.log.guesses += [s for s in m.log.assumptions if _has_shaped(s, m.frame.operands)]
        m.reporter.error(code, message)
        raise Failed

    def warn(self, code: Code, message: Message, when: Condition = True) -> None:
        if self.decide(when) is not False:
            self._m.reporter.attempts += 1
            self._m.reporter.warning(code, _text(message), when)

    def warn_misplaced(self, tensors: Sequence[TensorValue], message: str) -> None:
        m = self._m
        m.reporter.attempts += 1
        culprits = {tensor.first_form or tensor for tensor in tensors}
        if not culprits <= m.log.misplaced and m.reporter.warning("device", message, True):
            m.log.misplaced |= culprits

    def unknown_size(self, minimum: int | None = 0) -> Size:
        return opaque(minimum)

    def guess(self, condition: Condition) -> None:
        m = self._m
        remaining = m.path.facts.remainder(condition)
        if isinstance(remaining, bool):
            return
        m.log.guesses.append(remaining)
        if _is_worth_trying(negate(remaining)):
            m.log.splits.setdefault(remaining)
        self.assume(remaining)

    def assume(self, condition: Condition) -> None:
        m = self._m
        remaining = m.path.facts.remainder(condition)
        if not isinstance(remaining, bool):
            if uncertainty_of(remaining) is not WhyUndecided.LOST:
                m.log.assumptions.append(remaining)
            m.path = m.path.assume(remaining) or m.path


def _text(message: Message) -> str:
    return message if isinstance(message, str) else message()


def _has_shaped(assumption: Condition, operands: Sequence[Value]) -> bool:
    """Whether an operand has a size, such as that of a last chunk, which may hold only by this."""
    symbols = condition_symbols(assumption)
    values = (value.receiver if isinstance(value, Bound) else value for value in operands)
    items = (value.items if isinstance(value, ListValue) else value for value in values)
    flat = (one for item in items for one in (item if isinstance(item, tuple) else (item,)))
    sizes = (size for one in flat if isinstance(one, TensorValue) for size in one.sizes or ())
    return any(part.symbols & symbols for size in sizes for part in compounds(size))


def _is_worth_trying(condition: Condition) -> bool:
    return all(symbol.origin is Origin.AXIS for symbol in condition_symbols(condition))


def _meaning(condition: Comparison | Junction, m: AbstractMachine) -> _Meaning:
    if isinstance(condition, Junction):
        if condition.word == "and":
            return max(_meaning(part, m) for part in condition.parts)
        # In broadcasting's `a == b or a == 1 or b == 1`, it is the first that the code means.
        meant = [part for part in condition.parts if not _says_one(part)] or condition.parts
        return min(_meaning(part, m) for part in meant)
    symbols, dims = condition.size.symbols, m.dims
    if len({symbol.name for symbol in symbols}) < len(symbols):
        return _Meaning.FIX  # one name in two annotations is meant to be one size
    # The axes of a constructor's or an enclosing function's tensors are given, like its ints.
    own = m.reporter.run.axes
    axes = {symbol for symbol in symbols if symbol.origin is Origin.AXIS and symbol.size in own}
    arguments = symbols - axes - dims
    has_batch = any(is_batch_axis(symbol.name) for symbol in axes)
    if condition.relation != "==":
        return _Meaning.RESTRICTION if has_batch and not arguments else _Meaning.LIMIT
    varying = axes or (symbols & dims)
    if not varying:
        return _Meaning.LIMIT
    signs = {
        coefficient > 0
        for monomial, coefficient in condition.size.terms.items()
        if any(atom.symbols & varying for atom in monomial)
    }
    if len(signs) == 1:
        return _Meaning.RESTRICTION if has_batch else _Meaning.FIX
    divisors = [part.right for part in compounds(condition.size) if part.operation == "//"]
    is_about_arguments = arguments or (not axes and any(compounds(condition.size)))
    is_open_ended = not all(isinstance(divisor, int) for divisor in divisors)
    return _Meaning.LIMIT if is_about_arguments or is_open_ended else _Meaning.RESTRICTION


def _says_one(condition: Comparison | Junction) -> bool:
    if isinstance(condition, Junction) or condition.relation != "==":
        return False
    return as_atom(condition.size + 1) is not None or as_atom(condition.size) is not None


def _solutions(condition: Condition, facts: Facts) -> list[Condition]:
    """`d == 8`, where `d // 2 == 4` was asked of an even `d`."""
    axes = (s.size for s in sorted(condition_symbols(condition)) if s.origin is Origin.AXIS)
    return [equal(axis, size) for axis in axes if isinstance(size := facts.simplify(axis), int)]


def _is_equality(condition: Comparison | Junction) -> bool:
    if isinstance(condition, Junction):
        return all(map(_is_equality, condition.parts))
    return condition.relation == "==" and not any(compounds(condition.size))
