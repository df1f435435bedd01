"""`try`, `raise`, `assert` and `with`."""

import ast
from collections.abc import Sequence
from typing import Final

from shapesafe.static.language.assignment import assign
from shapesafe.static.language.failures import note_guard, reject
from shapesafe.static.language.names import store
from shapesafe.static.machine.forgetting import forget_assigned
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import Context, Instance
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.objects.truths import Flag, Truth, WhyUndecided, lost
from shapesafe.static.state.branching import branch
from shapesafe.static.state.frames import Raised, Signal
from shapesafe.static.state.paths import PathCondition
from shapesafe.static.state.state import ANY_MODES
from shapesafe.static.values import UNKNOWN, DeviceValue, Value

_HANDLED: Final = Context((("handled", True),))
_ANYTHING: Final = Context((*ANY_MODES.changes, ("default_device", None)))
_CATCH_ALL: Final = frozenset({"Exception", "BaseException"})
_NOT_OURS: Final = frozenset(
    {"KeyboardInterrupt", "SystemExit", "ImportError", "ModuleNotFoundError"}
)

_NOT_FROM_OPERATORS: Final = _NOT_OURS | {"TypeError", "AttributeError", "KeyError", "OSError"}


def raise_statement(m: AbstractMachine, node: ast.Raise) -> None:
    raise Raised(_names(node.exc.func if isinstance(node.exc, ast.Call) else node.exc)[0])


def explanation(m: AbstractMachine, node: ast.expr | None) -> Value:
    """The text of an assertion or an exception."""
    if isinstance(node, ast.Call) and node.args:
        node = node.args[0]
    return m.evaluate(node) if isinstance(node, ast.Constant | ast.JoinedStr) else None


def assert_statement(m: AbstractMachine, node: ast.Assert) -> None:
    holds = m.test(node.test)
    if m.path.decide(holds) is False:
        text = explanation(m, node.msg)
        m.frame.node, m.frame.operands, m.frame.layers = node.test, (), ()
        reject(m, node.test, True, text)
    note_guard(m, node.test, holds)
    assume(m, holds)


def assume(m: AbstractMachine, holds: Truth) -> None:
    path = m.path.assume(holds)
    if path is None:
        raise Raised("AssertionError")
    m.possible_raises += holds is not True
    m.path = path


def try_statement(m: AbstractMachine, node: ast.Try | ast.TryStar) -> Signal | None:
    try:
        signal = _try_except(m, node) if node.handlers else m.run(node.body)
    except Raised:
        if (last := m.run(node.finalbody)) is not None:
            return last
        raise
    return m.run(node.finalbody) or signal


def _try_except(m: AbstractMachine, node: ast.Try | ast.TryStar) -> Signal | None:
    possible_raises, operations, base, frame = m.possible_raises, m.operations, m.path, m.frame
    caught = {name for handler in node.handlers for name in _names(handler.type)}
    failure: list[Raised] = []

    def attempt() -> Signal | None:
        was_in_try, frame.in_try = frame.in_try, True
        try:
            with m.within(Context() if caught <= _NOT_OURS else _HANDLED):
                signal = m.run(node.body)
        except Raised as error:
            failure.append(error)
            raise
        finally:
            frame.in_try = was_in_try
        is_ours = m.operations != operations and not caught <= _NOT_FROM_OPERATORS
        may_fail.append(m.possible_raises != possible_raises or is_ours)
        return signal or m.run(node.orelse)

    def recover() -> Signal | None:
        if may_fail == [False] or (may_fail and caught <= {"KeyboardInterrupt", "SystemExit"}):
            raise Raised
        is_certain = failure and m.possible_raises == possible_raises + 1
        if not is_certain or len(node.body) > 1:
            forget_assigned(m, node.body)
        handlers = _matching(node.handlers, failure[0].kind) if is_certain else node.handlers
        if not handlers:
            raise failure[0]
        if not is_certain:
            m.path = m.path.enter(lost(), suspect=True) or m.path
        return _handle(m, handlers)

    may_fail: list[bool] = []
    signal = branch(m, Flag(WhyUndecided.DATA), attempt, recover)
    if signal is None and Signal.RETURN not in frame.exits:
        m.path = PathCondition(m.path.facts, m.path.flags, base.branches)
    return signal


def _matching(
    handlers: Sequence[ast.ExceptHandler], kind: str | None
) -> Sequence[ast.ExceptHandler]:
    """Return the handler that names the exception, or else all, as any may name a base class."""
    for handler in handlers:
        if handler.type is None or {kind, *_CATCH_ALL} & set(_names(handler.type)):
            return [handler]
    return handlers


def _handle(m: AbstractMachine, handlers: Sequence[ast.ExceptHandler]) -> Signal | None:
    first, *others = handlers

    def run() -> Signal | None:
        if first.name:
            store(m, first.name, UNKNOWN)
        return m.run(first.body)

    return branch(m, lost(), run, lambda: _handle(m, others)) if others else run()


def _names(node: ast.expr | None) -> list[str | None]:
    if isinstance(node, ast.Tuple):
        return [name for part in node.elts for name in _names(part)] or [None]
    return [node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)]


def with_statement(
    m: AbstractMachine, node: ast.With | ast.AsyncWith, index: int = 0
) -> Signal | None:
    if index == len(node.items):
        return m.run(node.body)
    item = node.items[index]
    modes = m.modes
    manager = m.evaluate(item.context_expr)
    if isinstance(manager, Context):
        m.modes = modes  # `set_grad_enabled` has changed them already
    name = m.frame.module.index.callee_name(item.context_expr)
    if "raises" in name.lower() or name == "suppress":
        return _expecting_failure(m, node, index)
    if isinstance(manager, DeviceValue):
        manager = Context((("default_device", manager),))
    has_protocol = isinstance(manager, Instance) and manager.cls.find("__enter__") is not MISSING
    with m.within(manager if isinstance(manager, Context) else _context_of(m, item.context_expr)):
        entered = m.call_method(manager, "__enter__") if has_protocol else UNKNOWN
        if item.optional_vars:
            assign(m, item.optional_vars, entered)
        signal = with_statement(m, node, index + 1)
        if has_protocol:
            m.call_method(manager, "__exit__", None, None, None)
        return signal


def _context_of(m: AbstractMachine, node: ast.expr) -> Context:
    """Return the modes in an unknown manager, which may be `autocast`, `no_grad` or a device."""
    root = node.func if isinstance(node, ast.Call) else node
    while isinstance(root, ast.Attribute):
        root = root.value
    value = m.evaluate(root) if isinstance(root, ast.Name) else UNKNOWN
    package = value.name.partition(".")[0] if isinstance(value, External) else ""
    is_harmless = package in ("builtins", "tempfile", "warnings", "tqdm", "io", "os", "pathlib")
    return Context() if is_harmless else _ANYTHING


def _expecting_failure(
    m: AbstractMachine, node: ast.With | ast.AsyncWith, index: int
) -> Signal | None:
    def attempt() -> Signal | None:
        with m.within(_HANDLED):
            return with_statement(m, node, index + 1)

    if target := node.items[index].optional_vars:
        assign(m, target, UNKNOWN)
    return branch(m, Flag(WhyUndecided.DATA), attempt, lambda: forget_assigned(m, node.body))
