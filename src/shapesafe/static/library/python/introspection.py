"""Built-ins that look at objects: `isinstance`, `getattr`, `super`, `reveal_type`."""

import ast
from typing import Final, Literal

from shapesafe.static.language.attributes import find_attribute, mirror, set_attribute
from shapesafe.static.language.failures import python_error
from shapesafe.static.language.kinds import as_key, is_instance, is_subclass, type_name
from shapesafe.static.language.recording import priority
from shapesafe.static.language.truth import over_options
from shapesafe.static.machine.forgetting import forget, forget_attributes
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, native, new_instance
from shapesafe.static.objects.callables import (
    AnnotationValue,
    Descriptor,
    External,
    Super,
    is_code,
)
from shapesafe.static.objects.definitions import ClassValue, Instance, VariableScope
from shapesafe.static.objects.heap import MISSING, REST, Conditional, Sentinel
from shapesafe.static.objects.truths import Truth, lost
from shapesafe.static.state.aliases import escape, forget_tensor
from shapesafe.static.state.branching import each_option
from shapesafe.static.values import UNKNOWN, TensorValue, Value

_DIR: Final = "builtins.dir.instance"
_OWNER: Final = Sentinel("owner")


def _classes(kinds: Value) -> list[Value]:
    if isinstance(kinds, AnnotationValue):
        kinds = kinds.members
    if isinstance(kinds, tuple):
        return [cls for kind in kinds for cls in _classes(kind)]
    return [External("types.NoneType", True) if kinds is None else kinds]


def _any_of(verdicts: list[bool | None]) -> Truth | None:
    return True if True in verdicts else None if None in verdicts else False


@native("builtins", "isinstance")
@native("torch.jit", "isinstance")
def check_instance(m: AbstractMachine, value: Value, kinds: Value) -> Value:
    classes = _classes(kinds)
    return over_options(m, value, lambda one: _any_of([is_instance(one, cls) for cls in classes]))


@native("builtins", "issubclass")
def check_subclass(m: AbstractMachine, value: Value, kinds: Value) -> Value:
    classes = _classes(kinds)
    return over_options(m, value, lambda one: _any_of([is_subclass(one, cls) for cls in classes]))


@native("builtins", "callable")
def is_callable(m: AbstractMachine, value: Value) -> Value:
    return check_instance(m, value, External("collections.abc.Callable", True))


@native("inspect", "isclass")
def is_class(m: AbstractMachine, value: Value) -> Value:
    return check_instance(m, value, External("builtins.type", True))


@native("builtins", "type")
def type_of(m: AbstractMachine, value: Value) -> Value:
    if isinstance(value, Conditional):
        return each_option(m, value, lambda option: type_of(m, option))
    if isinstance(value, Instance):
        return value.cls
    name = None if isinstance(value, TensorValue | ClassValue) else type_name(value)
    return External(name, True) if name else UNKNOWN


@native("builtins", "getattr")
def get_attribute(m: AbstractMachine, owner: Value, name: Value, default: Value = MISSING) -> Value:
    if not isinstance(name := as_key(name), str):
        if isinstance(owner, TensorValue):  # it may be any of the methods that work in place
            forget_tensor(m, owner)
        return escape(m, owner)

    def or_default(value: Value) -> Value:
        if isinstance(value, Conditional) and any(option is MISSING for option in value.options()):
            return each_option(m, value, or_default)
        return default if value is MISSING else value

    value = or_default(find_attribute(m, owner, name))
    if default is not MISSING and isinstance(value, External) and not value.definite:
        return UNKNOWN
    return python_error(m, "AttributeError") if value is MISSING else value


@native("builtins", "hasattr")
def has_attribute(m: AbstractMachine, owner: Value, name: Value) -> Value:
    def is_there(value: Value) -> bool | None:
        if value is UNKNOWN:
            is_set = isinstance(owner, Instance) and name in owner.slots and REST not in owner.slots
            return is_set or None
        return None if isinstance(value, External) and not value.definite else value is not MISSING

    return (
        over_options(m, find_attribute(m, owner, name), is_there)
        if isinstance(name, str)
        else lost()
    )


@native("builtins", "setattr")
@native("builtins.object", "__setattr__")
def put_attribute(m: AbstractMachine, owner: Value, name: Value, value: Value) -> Value:
    return set_attribute(m, owner, as_key(name), value)


@native("builtins", "delattr")
def drop_attribute(m: AbstractMachine, owner: Value, name: Value) -> Value:
    return set_attribute(m, owner, name, MISSING)


@native("builtins", "vars")
def variables(m: AbstractMachine, owner: Value = MISSING) -> Value:
    if owner is MISSING:
        return local_variables(m)
    return m.attribute(owner, "__dict__")


@native("builtins", "locals")
def local_variables(m: AbstractMachine) -> Value:
    """Return the variables as a dict; unknown where an enclosing function adds its own."""
    function, scope = m.frame.function, m.frame.scope
    if scope.parent is None:
        return global_variables(m)
    if function is None or scope.parent.parent:
        return UNKNOWN
    uses_super = any(getattr(part, "id", "") == "super" for part in ast.walk(function.node))
    return m.new_dict(scope.slots | ({"__class__": function.home.cls} if uses_super else {}))


@native("builtins", "globals")
def global_variables(m: AbstractMachine) -> Value:
    return mirror(m, m.frame.module, {REST: UNKNOWN})


@native("builtins", "exec", spread=True)
def execute(
    m: AbstractMachine, code: Value = None, /, *namespaces: Value, **options: Value
) -> None:
    """Forget every object that the executed code can name."""
    m.possible_raises += 1
    forget(m, (*namespaces, *options.values()), tensors=True)
    scope: VariableScope | None = None if namespaces else m.frame.scope
    while scope:
        forget(m, [value for value in scope.slots.values() if not is_code(value)], tensors=True)
        if scope.parent is None:
            forget_attributes(m, scope)
        scope = scope.parent


@native("builtins", "eval", spread=True)
def evaluate(m: AbstractMachine, /, *args: Value, **options: Value) -> Value:
    """Evaluate text, which is taken to change something only if its result is dropped."""
    m.possible_raises += 1
    if m.frame.node is m.frame.statement:
        execute(m, *args, **options)
    return UNKNOWN


@native("builtins", "dir")
def listing(m: AbstractMachine, owner: Value) -> Value:
    """Code searches `dir(owner)` to see what its version of torch has."""
    names = new_instance(m, _DIR)
    names.slots[_OWNER] = owner
    return names


@native(_DIR, "__contains__")
def is_listed(m: AbstractMachine, names: Instance, name: Value) -> Value:
    return has_attribute(m, names.slots[_OWNER], name)


@native("builtins", "object")
def new_object(m: AbstractMachine) -> Value:
    return Instance(m.store.clock, ClassValue(m.store.clock, "object", None))


@native("builtins.object", "__init__ __init_subclass__ __post_init__", spread=True)
def initialise(m: AbstractMachine, instance: Value, /, *args: Value, **kwargs: Value) -> None:
    """End a chain of `super().__init__()`. A base that we cannot see may set any attribute."""
    if isinstance(instance, Instance) and instance.cls.is_open and (args or kwargs):
        m.store.write(instance, REST, UNKNOWN)


@native("builtins", "super")
def parent(m: AbstractMachine, cls: Value = MISSING, receiver: Value = MISSING) -> Value:
    function = m.frame.function
    if cls is MISSING and function:
        scope: VariableScope | None = function.home
        while scope and not scope.cls:
            scope = scope.parent
        cls, receiver = scope and scope.cls, m.frame.receiver
    return Super(cls, receiver) if isinstance(cls, ClassValue) else UNKNOWN


def _describe(kind: Literal["property", "staticmethod", "classmethod"]) -> None:
    NATIVES[f"builtins.{kind}"] = lambda m, function, setter=None: Descriptor(
        kind, function, setter
    )


_describe("property")
_describe("staticmethod")
_describe("classmethod")
NATIVES["functools.cached_property"] = NATIVES["builtins.property"]


@native("builtins.property", "setter")
def with_setter(m: AbstractMachine, descriptor: Descriptor, function: Value) -> Value:
    return Descriptor(descriptor.kind, descriptor.function, function)


@native("builtins.property", "deleter")
def with_deleter(m: AbstractMachine, descriptor: Descriptor, function: Value) -> Value:
    return descriptor


@native("builtins", "reveal_type")
@native("typing", "reveal_type")
def reveal_type(m: AbstractMachine, value: Value) -> Value:
    frame, rank = m.frame, priority(m)
    if frame.module.is_main and isinstance(frame.node, ast.Call) and rank is not None:
        m.observations.reveal(frame.node, value, m.path.facts, rank)
        m.observations.assume(frame.node, m.log.assumptions)
    return value


@native("builtins", "print id hash help breakpoint", spread=True)
def harmless(m: AbstractMachine, /, *args: Value, **kwargs: Value) -> Value:
    return UNKNOWN
