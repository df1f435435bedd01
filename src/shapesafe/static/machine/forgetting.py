"""Makes unknown whatever code that is not followed may have changed."""

import ast
from collections.abc import Collection, Iterable
from typing import Final

from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.callables import Bound, Partial, is_code
from shapesafe.static.objects.definitions import (
    ClassValue,
    Context,
    DictValue,
    FunctionValue,
    Instance,
    Module,
    VariableScope,
    is_module,
)
from shapesafe.static.objects.heap import (
    ITEMS,
    REST,
    ListValue,
    Sentinel,
)
from shapesafe.static.project.effects import Effects, effects_of, root_name
from shapesafe.static.project.index import CONTAINER_CHANGERS
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.project.tree_caches import tree_cache
from shapesafe.static.state.aliases import forget_tensor, reachable
from shapesafe.static.state.summaries import is_similar
from shapesafe.static.values import UNKNOWN, Many, OpenShape, TensorValue, Value

_ANY_SHAPE: Final = OpenShape.unknown()
_TOUCHING: Final = frozenset({ast.Attribute, ast.Subscript})


def forget(m: AbstractMachine, values: Iterable[Value], *, tensors: bool = False) -> None:
    """Forget the contents of every changeable object that these values lead to.

    A tensor keeps its type, unless `tensors` is set or it is a parameter of one of the modules.
    """
    found = reachable(values)
    has_module = any(map(is_module, found))
    for value in found:  # first, as the objects that a function names are about to be emptied
        if isinstance(value, FunctionValue | Bound):
            forget_effects(m, value)
    for value in found:
        match value:
            case TensorValue() if (tensors and _is_known(value)) or (
                has_module and value.is_parameter
            ):
                forget_tensor(m, value)
            case ListValue() | DictValue() | Instance():
                _empty(m, value)
            case Context():
                m.modes = m.modes.join(m.modes.under(value))


def _is_known(tensor: TensorValue) -> bool:
    return bool(tensor.dtype or tensor.device) or not is_similar(tensor.shape, _ANY_SHAPE)


def forget_attributes(m: AbstractMachine, owner: Instance | ClassValue | VariableScope) -> None:
    """Any of the object's data may have been assigned."""
    for key, value in list(owner.slots.items()):
        is_function = isinstance(value, Bound | Partial) or is_code(value)
        if isinstance(key, str) and value is not UNKNOWN and not is_function:
            m.store.write(owner, key, UNKNOWN)
    m.store.write(owner, REST, UNKNOWN)


def _empty(m: AbstractMachine, target: ListValue | DictValue | Instance) -> None:
    if isinstance(target, ListValue):
        m.store.write(target, ITEMS, Many())
    elif isinstance(target, DictValue):
        for key in list(target.slots):
            m.store.write(target, key, UNKNOWN)
        m.store.write(target, REST, UNKNOWN)
        if isinstance(target.owner, Module):
            forget_attributes(m, target.owner.scope)
    elif target.cls.record not in ("enum", "namedtuple"):
        for key, value in list(target.slots.items()):
            if value is not UNKNOWN and not isinstance(key, Sentinel):
                m.store.write(target, key, UNKNOWN)
        m.store.write(target, REST, UNKNOWN)


def forget_effects(m: AbstractMachine, callback: Value) -> None:
    """Forget what a function that we do not follow may change, other than its arguments."""
    waiting, seen = [callback], set()
    while waiting:
        function = waiting.pop()
        receiver: Value = UNKNOWN
        while isinstance(function, Bound | Partial):
            receiver = function.receiver if isinstance(function, Bound) else receiver
            function = function.function
        if isinstance(function, FunctionValue) and not (
            function in seen or function.home.module.is_stub
        ):
            seen.add(function)
            waiting += _forget_own_effects(m, function, receiver)


def _forget_own_effects(
    m: AbstractMachine, function: FunctionValue, receiver: Value
) -> list[Value]:
    """Returns the functions that this one calls."""
    effects, scope = effects_of(function.node), function.closure
    if receiver is UNKNOWN and not effects.outer and not _may_reach_out(function, effects):
        return []
    variables: dict[str, Value] = dict.fromkeys(effects.locals, UNKNOWN)
    if receiver is not UNKNOWN and function.node.args.args:
        variables[function.node.args.args[0].arg] = receiver

    def named(node: ast.expr, *, imports: bool = False) -> Value:
        match node:
            case ast.Name(id=name) if name in variables:
                return variables[name]
            case ast.Name(id=name):
                return _global_value(m, scope, node) if imports else _variable(scope, name)
            case ast.Subscript(value=inner):
                return named(inner)
            case ast.Attribute(value=inner, attr=name):
                if isinstance(owner := named(inner), Instance):
                    method = owner.cls.find(name)
                    return owner.slots.get(name, Bound(method, owner))
        return UNKNOWN

    changed = [named(node) for node, _ in effects.changes]
    callees = [named(call.func) for call in effects.calls]
    for call, callee in zip(effects.calls, callees, strict=True):
        if isinstance(callee, FunctionValue) and _changes_its_locals(effects_of(callee.node)):
            changed += map(named, (*call.args, *(keyword.value for keyword in call.keywords)))
    if _changes_its_locals(effects, but=variables.keys() & _parameters(function)):
        # As in `for p in model.parameters(): p.data = ...`, a local may be part of what it names.
        methods = (call.func for call in effects.calls if isinstance(call.func, ast.Attribute))
        changed += [named(method.value) for method in methods]
    for node, attribute in effects.stores:
        owner = m.settle(named(node, imports=True))
        target = owner.scope if isinstance(owner, Module) else owner
        if not isinstance(target, Instance | ClassValue | VariableScope):
            changed.append(owner)
        elif attribute == "*":
            forget_attributes(m, target)
        else:
            m.store.write(target, attribute, UNKNOWN)
    for name in effects.outer:
        m.store.write(_scope_of(scope, name), name, UNKNOWN)
    for value in reachable(changed):
        if isinstance(value, ListValue | DictValue | Instance):
            _empty(m, value)
        elif isinstance(value, TensorValue) and effects.changes_tensor_types:
            forget_tensor(m, value)
    index = function.home.module.index
    if index.default_setters:
        setters = index.default_setters.intersection(map(index.callee_name, effects.calls))
        m.modes = m.modes.without_defaults(setters)
    return callees


def _may_reach_out(function: FunctionValue, effects: Effects) -> bool:
    """Whether it names a variable that has a value here, or sets an attribute of any other."""
    scope, module = function.closure, function.home.module
    if scope.parent or module.is_main or module.index.default_setters:
        return True
    return any(root_name(node) not in effects.locals for node, _ in effects.stores)


def _parameters(function: FunctionValue) -> set[str]:
    return {parameter.arg for parameter in function.node.args.args}


def _changes_its_locals(effects: Effects, but: Collection[str] = ()) -> bool:
    """Whether it sets an attribute of a variable's object, or changes the type of one."""
    changes = (pair for pair in effects.changes if pair[1] not in CONTAINER_CHANGERS | {"[]"})
    roots = {root_name(node) for node, _ in (*effects.stores, *changes)}
    return any(name in effects.locals and name not in but for name in roots)


def _global_value(m: AbstractMachine, scope: VariableScope, name: ast.Name) -> Value:
    frame = m.frame
    outer, frame.scope = frame.scope, scope
    try:
        return m.evaluate(name)
    finally:
        frame.scope = outer


@tree_cache(maxsize=1024)
def _touching_variables(whole: ast.AST) -> list[ast.AST]:
    """Picked out once, as a loop is widened many times."""
    return [
        node
        for node in nodes_in(whole)
        if type(node) in _TOUCHING or (type(node) is ast.Name and type(node.ctx) is ast.Store)
    ]


def _scope_of(scope: VariableScope, name: str) -> VariableScope:
    while name not in scope.slots and scope.parent:
        scope = scope.parent
    return scope


def _variable(scope: VariableScope, name: str) -> Value:
    return _scope_of(scope, name).slots.get(name, UNKNOWN)


def forget_assigned(m: AbstractMachine, nodes: Iterable[ast.AST]) -> None:
    """Forget the variables that this code assigns, and the containers that it may change."""
    scope = m.frame.scope
    for node in (part for whole in nodes for part in _touching_variables(whole)):
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                m.store.write(scope, name, UNKNOWN)
            case ast.Attribute(value=ast.Name(id=name)) | ast.Subscript(value=ast.Name(id=name)):
                owner = scope.slots.get(name)
                stores = isinstance(node.ctx, ast.Store)
                if isinstance(owner, ListValue | DictValue):
                    if stores or isinstance(node, ast.Attribute):
                        _empty(m, owner)
                elif isinstance(owner, Instance) and stores and isinstance(node, ast.Attribute):
                    m.store.write(owner, node.attr, UNKNOWN)
