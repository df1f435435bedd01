"""Defining a function, and running its body."""

import ast
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Final

from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.build import Builder
from shapesafe.static.hints.match import HintedValue
from shapesafe.static.hints.types import DIM, InstancePattern
from shapesafe.static.language.arguments import bind_arguments, default_nodes
from shapesafe.static.language.contracts import (
    annotations_of,
    check,
    check_and_refine,
    dims_of,
    field_hints,
    has_shapes,
    new_bindings,
    promises_tensors,
    refined,
)
from shapesafe.static.language.failures import python_error
from shapesafe.static.machine.forgetting import forget, forget_effects
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.callables import MORE, Keywords
from shapesafe.static.objects.definitions import (
    ClassValue,
    FunctionHints,
    FunctionNode,
    FunctionValue,
    Instance,
    Module,
    VariableScope,
    is_module,
)
from shapesafe.static.objects.heap import DIMS, REST
from shapesafe.static.objects.truths import both, lost
from shapesafe.static.project.effects import effects_of
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.project.tree_caches import tree_cache
from shapesafe.static.reporting.observations import has_known_shape
from shapesafe.static.state.branching import rejoin
from shapesafe.static.state.frames import Exits, Frame, Raised, Signal
from shapesafe.static.state.join import Join
from shapesafe.static.state.state import ANY_MODES, FULL_FUEL
from shapesafe.static.values import UNKNOWN, OpenShape, TensorValue, Value

_MAX_DEPTH: Final = 60
_SHALLOW, _DEEP = 5, 9
_MAX_DEEP_CALLS: Final = 8
"""Between those depths a run follows an annotated function this often, and further down once."""
_MAX_BLIND_CALLS: Final = 2
"""A run follows a module this often on inputs of which it knows nothing."""
_MAX_RECURSION: Final = 10
_FREE_RECURSION: Final = 5
_RECURSION_FUEL: Final = 50
"""Deep recursion is dear, so that one that forks soon spends the budget."""
_FILLERS: Final = ("init_weights", "reset_parameters")


def define_function(m: AbstractMachine, node: FunctionNode) -> FunctionValue:
    home = closure = m.frame.scope
    while closure.is_class and closure.parent:
        closure = closure.parent
    module = home.module
    is_top_level = closure.parent is None
    title = getattr(node, "name", "<lambda>")
    function = FunctionValue(title, node, module.scope if is_top_level else closure, home)
    if node.args.defaults or node.args.kwonlyargs:
        for name, default in default_nodes(node.args).items():
            # A library's defaults wait until they are needed, as each may import a module.
            waits = is_top_level and not module.is_main and not isinstance(default, ast.Constant)
            function.defaults[name] = default if waits else m.evaluate(default)
    return function


def at_any_time(m: AbstractMachine, function: FunctionValue) -> FunctionValue:
    """Return an inner function with the captured variables that change later made unknown."""
    outer, scope = m.frame.function, function.closure
    if outer is None or scope.parent is None:
        return function
    start = function.node.lineno, function.node.col_offset
    later = [name for name, position in _assignments(outer.node) if position >= start]
    rebound = [name for name in later if name in scope.slots or later.count(name) > 1]
    unknown = VariableScope(m.store.clock, dict.fromkeys(rebound, UNKNOWN), scope, scope.module)
    return replace(function, closure=unknown) if rebound else function


@tree_cache(maxsize=64)
def _assignments(node: FunctionNode) -> list[tuple[str, tuple[int, int]]]:
    names = (part for part in nodes_in(node) if isinstance(part, ast.Name))
    return [
        (name.id, (name.lineno, name.col_offset))
        for name in names
        if isinstance(name.ctx, ast.Store)
    ]


def call_function(
    m: AbstractMachine, function: FunctionValue, args: Sequence[Value], kwargs: Keywords
) -> Value:
    variables = bind_arguments(m, function, args, kwargs)
    if variables is None:
        forget(m, () if m.modes.handled else args[:1] if function.name == "__init__" else ())
        return python_error(m, "TypeError")
    receiver = args[0] if args else None
    contract = function.contract or annotations_of(m, function)
    bindings = None
    fits = True
    if contract.has_shapes or (isinstance(receiver, Instance) and DIMS in receiver.slots):
        bindings = new_bindings(m, receiver if function.home.is_class else None, _named(variables))
        fits = _check_arguments(m, function, contract, variables, bindings)
    if fits and isinstance(receiver, Instance) and _is_trusted(m, function, receiver):
        if bindings:
            _bind_dims(m, function, receiver, bindings)
        m.store.write(receiver, REST, UNKNOWN)
        return None
    if fits and bindings and (promised := _promise(m, function, variables, bindings)):
        return promised
    if fits and _is_worth_following(m, function, args, kwargs):
        is_plain = not (variables or m.path.branches or m.modes.is_quiet or m.frame.depth)
        result = run_function(m, function, variables, receiver, bindings)
        if is_plain and m.fuel > 0:
            m.finished.add(function.node)
        return result
    m.possible_raises += 1
    _skip(m, function, args, kwargs)
    if not (fits and bindings):
        return UNKNOWN
    return refined(m, UNKNOWN, contract.result, bindings, "the result")


def _is_trusted(m: AbstractMachine, function: FunctionValue, receiver: Instance) -> bool:
    is_inner = m.frame.depth >= 0 or m.modes.muted
    return (
        m.modes.skips_trusted
        and is_inner
        and function.name == "__init__"
        and receiver.cls in m.trusted
    )


def _promise(
    m: AbstractMachine,
    function: FunctionValue,
    variables: dict[Hashable, Value],
    bindings: AxisBindings,
) -> Value:
    """The annotated result, where running the body would only repeat that function's own check."""
    if not (m.reporter.run.is_modular and function.home.module.is_main):
        return None
    result = annotations_of(m, function).result
    if not promises_tensors(result):
        return None
    devices = {value.device for value in variables.values() if isinstance(value, TensorValue)}
    made = Builder(bindings.copy(), device=devices.pop() if len(devices) == 1 else None).build(
        result
    )
    parts = made if isinstance(made, tuple) else (made,)
    known = (isinstance(one, TensorValue) and has_known_shape(one, m.path.facts) for one in parts)
    return made if all(known) else None


def _named(variables: dict[Hashable, Value]) -> dict[str, Value]:
    return {str(name): value for name, value in variables.items()}


def _check_arguments(
    m: AbstractMachine,
    function: FunctionValue,
    contract: FunctionHints,
    variables: dict[Hashable, Value],
    bindings: AxisBindings,
) -> bool:
    shaped = {name: hint for name, hint in contract.parameters.items() if has_shapes(m, hint)}
    subject = CallSite(m, function.name).subject
    slots = [
        HintedValue(f"argument {n} of {subject}", variables[n], h, n) for n, h in shaped.items()
    ]
    if function.name == "__init__":  # a subclass may give its base another size for the same name
        for name in _dim_names(m, contract):
            bindings.axes.pop(name, None)
    if not check(m, slots, bindings):
        return False
    for name, hint in shaped.items():
        variables[name] = refined(m, m.settle(variables[name]), hint, bindings, f"argument {name}")
    return True


def _dim_names(m: AbstractMachine, contract: FunctionHints) -> list[str]:
    hints = dict(contract.parameters)
    for hint in contract.parameters.values():
        if isinstance(hint, InstancePattern) and isinstance(hint.cls, ClassValue):
            hints |= field_hints(m, hint.cls)
    return [name for name, hint in hints.items() if hint is DIM]


def _is_worth_following(
    m: AbstractMachine, function: FunctionValue, args: Sequence[Value], kwargs: Keywords
) -> bool:
    if m.frame.depth >= _MAX_DEPTH or isinstance(function.node, ast.AsyncFunctionDef):
        return False
    if function.home.module.is_stub:
        return True
    module = function.home.module
    if module.is_checked and not m.log.has_full_budget and _enters_annotated_code(m, module):
        m.fuel, m.log.has_full_budget = max(m.fuel, FULL_FUEL), True
    if m.fuel <= 0:
        # A script's settings are needed in case it goes on to build an annotated model.
        is_setting_up = function.name == "__init__" and m.frame.depth <= 0 and not m.modes.muted
        return is_setting_up and module.is_checked and not is_module(_first(args))
    if _is_needless_repeat(m, function, args, kwargs):
        return False
    if MORE in kwargs and function.name != "__init__" and not any(map(_is_telling, args)):
        return False  # any of its defaults may be overridden, so little could be learnt
    active = 0
    frame: Frame | None = m.frame
    while frame:
        other = frame.function
        if other and other.node is function.node and other.closure is function.closure:
            active += 1
            has_branched = len(m.path.branches) > len(frame.entered.branches)
            if active >= _MAX_RECURSION or (has_branched and frame.receiver is _first(args)):
                return False
            if has_branched and not isinstance(_first(args), Instance):
                return False
        frame = frame.parent
    m.fuel -= _RECURSION_FUEL * max(active - _FREE_RECURSION, 0)
    return True


def _is_needless_repeat(
    m: AbstractMachine, function: FunctionValue, args: Sequence[Value], kwargs: Keywords
) -> bool:
    """Count the call, and say whether the run has followed enough others like it."""
    depth, receiver = m.frame.depth, _first(args)
    if function.name == "forward" and isinstance(receiver, Instance):
        given = (*args[1:], *kwargs.values())
        if given and all(map(_has_no_known_axis, given)):
            m.log.repeats[receiver] += 1
            if m.log.repeats[receiver] > _MAX_BLIND_CALLS:
                return True
    if depth > _SHALLOW and function.name != "__init__" and annotations_of(m, function).has_shapes:
        m.log.repeats[function] += 1
        return m.log.repeats[function] > (_MAX_DEEP_CALLS if depth <= _DEEP else 1)
    return False


def _has_no_known_axis(value: Value) -> bool:
    if isinstance(value, TensorValue) and isinstance(shape := value.shape, OpenShape):
        return not (shape.before or shape.after or shape.axes.name)
    return value is UNKNOWN


def _enters_annotated_code(m: AbstractMachine, module: Module) -> bool:
    """Whether a file with no shape annotations is calling into one that has some."""
    return (
        not (module.is_main or m.modes.muted or m.main.index.uses_shapes)
        and module.index.uses_shapes
    )


def _first(args: Sequence[Value]) -> Value:
    return args[0] if args else None


def _is_telling(value: Value) -> bool:
    return isinstance(value, TensorValue | Instance)


def _skip(
    m: AbstractMachine, function: FunctionValue, args: Sequence[Value], kwargs: Keywords
) -> None:
    """Forget what a function that is not followed may change."""
    effects = effects_of(function.node)
    if _may_change_objects(function.node):
        forget_effects(m, function)
        forget(m, [*args, *kwargs.values()], tensors=effects.changes_tensor_types)


def _may_change_objects(node: FunctionNode) -> bool:
    """Whether a function's own lines may change an object. A `forward`'s calls are taken not to."""
    effects, name = effects_of(node), getattr(node, "name", "")
    changed = (owner for owner, _ in effects.changes if getattr(owner, "id", "") not in effects.new)
    if effects.stores or effects.outer or any(changed):
        return True
    if name.startswith("forward") or name.lstrip("_").startswith(_FILLERS):
        return any(getattr(call.func, "attr", "").startswith("register_") for call in effects.calls)
    return bool(effects.calls)


def run_function(
    m: AbstractMachine,
    function: FunctionValue,
    variables: dict[Hashable, Value],
    receiver: Value,
    bindings: AxisBindings | None,
) -> Value:
    scope = VariableScope(m.store.clock, variables, function.closure, function.closure.module)
    caller = m.frame
    frame = m.frame = Frame(caller, scope, function, m.path)
    frame.receiver, frame.bindings = receiver, bindings
    if not frame.in_model and function.home.is_class:
        frame.in_model = is_module(receiver)
    if bindings and function.name == "__init__" and isinstance(receiver, Instance):
        _bind_dims(m, function, receiver, bindings)
    try:
        if not function.contexts:
            return _run_body(m, frame, function.node)
        with ExitStack() as stack:
            for context in function.contexts:
                stack.enter_context(m.within(context))
            return _run_body(m, frame, function.node)
    finally:
        m.frame = caller


def _bind_dims(
    m: AbstractMachine, function: FunctionValue, instance: Instance, bindings: AxisBindings
) -> None:
    names = _dim_names(m, annotations_of(m, function))
    own = {name: bindings.axes[name] for name in names if name in bindings.axes}
    if own:
        m.store.write(instance, DIMS, tuple((own | dims_of(instance)).items()))


def _run_body(m: AbstractMachine, frame: Frame, node: FunctionNode) -> Value:
    if isinstance(node, ast.Lambda):
        m.fuel -= 1
        return m.evaluate(node.body)
    if not frame.module.index.is_generator(node):
        _run_statements(m, frame, node.body)
        return _result(m, frame)
    # A generator runs in its consumer's modes, and leaves its own set while it is suspended.
    frame.yielded = m.new_list((), "iterator")
    with m.within(ANY_MODES):
        _run_statements(m, frame, node.body)
    if frame.yields_within_context:
        m.modes = m.modes.under(ANY_MODES)
    return frame.yielded


def _run_statements(m: AbstractMachine, frame: Frame, body: Sequence[ast.stmt]) -> None:
    goes_on = True
    try:
        if m.run(body) is None:
            frame.results.append((None, m.path))
    except Raised:
        if Signal.RETURN not in frame.exits:
            raise
        goes_on = False
    if frame.exits or m.path.branches is not frame.entered.branches:
        rejoin(m, frame.exits.get(Signal.RETURN, Exits()), frame.entered, goes_on, frame.scope)


def _result(m: AbstractMachine, frame: Frame) -> Value:
    if not frame.results:
        return UNKNOWN
    value = frame.results[-1][0]
    for earlier, path in frame.results[-2::-1]:
        test = both(*(turn.test for turn in path.branches[len(frame.entered.branches) :]))
        value = Join(m, lost() if isinstance(test, bool) else test).values(earlier, value)
    return value


def return_value(m: AbstractMachine, node: ast.Return, value: Value) -> Value:
    frame = m.frame
    if frame.function and frame.bindings and frame.yielded is None:
        hint = annotations_of(m, frame.function).result
        if has_shapes(m, hint):
            frame.node, frame.operands, frame.layers = node, (value,), ()
            what = f"the result of {frame.function.name}"
            value = check_and_refine(
                m, HintedValue(what, value, hint, is_result=True), frame.bindings.copy()
            )
    frame.results.append((value, m.path))
    return value
