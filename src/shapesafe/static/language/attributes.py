"""`owner.name`: reading and writing."""

from dataclasses import replace
from typing import Final

from shapesafe.static.language.kinds import as_key, type_name
from shapesafe.static.language.modules import module_member
from shapesafe.static.loader import Namespace
from shapesafe.static.machine.forgetting import forget, forget_attributes
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, PROPERTIES
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.callables import Bound, Descriptor, External, Partial, Super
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
from shapesafe.static.objects.heap import MISSING, REST, Conditional, ListValue, Sentinel
from shapesafe.static.state.aliases import change_tensor, set_on_unknown
from shapesafe.static.state.branching import each_option
from shapesafe.static.values import UNKNOWN, NamedResult, OpenShape, TensorValue, Unknown, Value

_TENSOR_VIEWS: Final = frozenset({"T", "mT", "H", "mH", "real", "imag", "data"})
_WHOLESALE: Final = frozenset({"__dict__", "__class__", "_modules"})


def attribute(m: AbstractMachine, owner: Value, name: str) -> Value:
    value = find_attribute(m, owner, name)
    if value is MISSING:
        m.possible_raises += 1
        return UNKNOWN
    return value


def find_attribute(m: AbstractMachine, owner: Value, name: str) -> Value:
    """Return an attribute; MISSING, perhaps in a `Conditional`, only where there is surely none."""
    match owner:
        case Instance():
            return _of_instance(m, owner, name)
        case TensorValue():
            return _of_tensor(m, owner, name)
        case External():
            return m.resolve(f"{owner.name}.{name}")
        case Module() if name == "__dict__":
            return mirror(m, owner, {REST: UNKNOWN})
        case Module() | Namespace():
            value = module_member(m, owner, name)
            return UNKNOWN if value is MISSING else value
        case Conditional():
            return each_option(m, owner, lambda option: find_attribute(m, option, name))
        case ClassValue():
            return _of_class(m, owner, name)
        case Super():
            return _of_super(m, owner, name)
        case NamedResult() if name in owner.fields:
            return owner[owner.fields.index(name)]
        case NamedResult(fields=("values", "indices")) if not hasattr(tuple, name):
            return UNKNOWN if name.startswith(("n_", "_")) else MISSING
        case FunctionValue() | Bound() | Partial() | Descriptor():
            return _of_function(m, owner, name)
        case DictValue(has_attributes=True) if not hasattr(dict, name):
            return m.settle(owner.slots.get(name, UNKNOWN))
        case None:
            return MISSING
        case Context():  # entered by hand
            forget(m, [owner])
    return UNKNOWN if owner is UNKNOWN else _of_built_in(m, owner, name)


def _of_instance(m: AbstractMachine, instance: Instance, name: str) -> Value:
    value = m.settle(instance.slots.get(name, MISSING))
    if value is not MISSING:
        return value
    cls = instance.cls
    member = m.settle(cls.find(name))
    if member is not MISSING:
        is_method = isinstance(member, FunctionValue | Descriptor)
        return (
            bind(m, member, instance, cls) if is_method or REST not in instance.slots else UNKNOWN
        )
    if name == "__class__":
        return cls
    if name == "__dict__":
        return mirror(m, instance, {k: v for k, v in instance.slots.items() if _is_shown(k)})
    if as_key(instance) is not instance:
        return find_attribute(m, as_key(instance), name)
    is_dynamic = cls.is_open or REST in instance.slots or cls.find("__getattr__") is not MISSING
    is_dynamic = is_dynamic or any(REST in base.slots for base in cls.mro)
    is_dynamic = is_dynamic or cls.find("__getattribute__") not in (MISSING, None)
    has_private_parts = cls.is_module or cls.record in ("enum", "namedtuple")
    return UNKNOWN if is_dynamic or name.startswith("_" if has_private_parts else "__") else MISSING


def _is_shown(key: object) -> bool:
    return key is REST or not isinstance(key, Sentinel)


def mirror(
    m: AbstractMachine, instance: Instance | Module, entries: dict[object, Value]
) -> DictValue:
    """A dict of some of the instance's attributes, through which they can be set."""
    table = m.new_dict(entries)
    table.owner = instance
    return table


def bind(m: AbstractMachine, member: Value, instance: Value, cls: ClassValue) -> Value:
    """A class's attribute as seen through an instance."""
    if isinstance(member, FunctionValue):
        return Bound(member, instance)
    if isinstance(member, Descriptor):
        if member.kind == "property":
            return m.call(member.function, (instance,), {})
        if member.kind == "staticmethod":
            return member.function
        return Bound(member.function, cls if member.kind == "classmethod" else instance)
    if isinstance(member, Conditional):
        return each_option(m, member, lambda option: bind(m, option, instance, cls))
    if isinstance(member, Instance) and member.cls.find("__get__") is not MISSING:
        return UNKNOWN
    return member


def _of_class(m: AbstractMachine, cls: ClassValue, name: str) -> Value:
    member = m.settle(cls.find(name))
    if isinstance(member, Descriptor) and member.kind != "property":
        return Bound(member.function, cls) if member.kind == "classmethod" else member.function
    if member is not MISSING:
        return member
    if name in ("__name__", "__qualname__"):
        return cls.name
    return UNKNOWN if cls.is_open or REST in cls.slots or name.startswith("_") else MISSING


def _of_super(m: AbstractMachine, proxy: Super, name: str) -> Value:
    receiver = proxy.receiver
    cls = receiver.cls if isinstance(receiver, Instance) else receiver
    if not isinstance(cls, ClassValue) or proxy.after not in cls.mro:
        return UNKNOWN
    member = m.settle(cls.find(name, after=proxy.after))
    if member is not MISSING:
        return bind(m, member, receiver, cls)
    if f"builtins.object.{name}" in NATIVES:
        return Bound(External(f"builtins.object.{name}", True), receiver)
    return UNKNOWN


def _of_tensor(m: AbstractMachine, tensor: TensorValue, name: str) -> Value:
    dotted = f"torch.Tensor.{name}"
    if dotted in PROPERTIES:
        return PROPERTIES[dotted](m, tensor)
    if name in _TENSOR_VIEWS:
        return call_operator(m, dotted, (tensor,), {})
    method = m.resolve(dotted)
    is_known = not isinstance(method, External) or method.definite or name.endswith("_")
    return Bound(method, tensor) if is_known else UNKNOWN


def _of_function(m: AbstractMachine, function: Value, name: str) -> Value:
    match function, name:
        case FunctionValue(), "__name__":
            return (
                function.name if function.wrapped is None else attribute(m, function.wrapped, name)
            )
        case Partial(), "func":
            return function.function
        case Partial(), "args":
            return function.args
        case Partial(), "keywords":
            return m.new_dict(function.kwargs)
        case Descriptor(), "setter" | "deleter":
            return Bound(External(f"builtins.property.{name}", True), function)
    return UNKNOWN


def _of_built_in(m: AbstractMachine, owner: Value, name: str) -> Value:
    kind = type_name(owner)
    for dotted in (f"{kind}.{name}", f"builtins.tuple.{name}" if kind == "torch.Size" else ""):
        if dotted in PROPERTIES:
            return PROPERTIES[dotted](m, owner)
        if dotted in NATIVES:
            return Bound(External(dotted, True), owner)
    if isinstance(owner, slice) and name in ("start", "stop", "step"):
        return getattr(owner, name)
    python_type = {"builtins.list": list, "builtins.dict": dict, "builtins.int": int}.get(
        kind or ""
    )
    python_type = python_type or (type(owner) if type(owner) in (tuple, str, float) else None)
    if python_type and not hasattr(python_type, name) and not isinstance(owner, DictValue):
        return MISSING
    return Bound(UNKNOWN, owner) if isinstance(owner, ListValue | DictValue) else UNKNOWN


def set_attribute(m: AbstractMachine, owner: Value, name: Value, value: Value) -> Value:
    """Assign an attribute, whose name may be unknown; MISSING deletes it."""
    match owner:
        case Conditional():
            each_option(m, owner, lambda option: set_attribute(m, option, name, value))
        case Instance() if not isinstance(name, str) and _is_adding_layer(m, owner, value):
            m.store.write(owner, REST, UNKNOWN)
        case Instance() | ClassValue() if not isinstance(name, str):
            forget_attributes(m, owner)
        case Module() if not isinstance(name, str):
            forget_attributes(m, owner.scope)
        case Instance() if name in _WHOLESALE:
            forget(m, [owner])
        case Instance() if isinstance(name, str):
            member = owner.cls.find(name)
            if isinstance(member, Descriptor) and member.setter is not None:
                m.call(member.setter, (owner, value), {})
            else:
                m.store.write(owner, name, value)
        case ClassValue():
            m.store.write(owner, name, value)
        case Module(scope=VariableScope() as scope):
            m.store.write(scope, name, value)
        case DictValue(has_attributes=True):
            m.call_method(owner, "update", ((name, value),))
        case TensorValue():
            _set_on_tensor(m, owner, name, value)
        case Unknown():
            set_on_unknown(m, name)
    return None


def _is_adding_layer(m: AbstractMachine, owner: Instance, value: Value) -> bool:
    """Whether a constructor is adding a layer, as with `setattr(self, f"block{i}", ...)`."""
    function = m.frame.function
    is_building = function and function.name == "__init__" and m.frame.receiver is owner
    is_member = is_module(value) or isinstance(value, TensorValue)
    return is_member and (bool(is_building) or m.frame.module.is_stub)


def _set_on_tensor(m: AbstractMachine, tensor: TensorValue, name: Value, value: Value) -> None:
    if name == "requires_grad":
        flag = m.path.decide(m.truth(value))
        change_tensor(m, tensor, replace(tensor, requires_grad=flag), ["requires_grad"])
    elif name == "data":
        data = value if isinstance(value, TensorValue) else TensorValue(OpenShape.unknown())
        same_place = data.device and tensor.device and data.device.kind == tensor.device.kind
        device = tensor.device if same_place else data.device
        changed = replace(data, device=device, requires_grad=tensor.requires_grad)
        change_tensor(m, tensor, changed, [] if data.dtype else ["dtype", "device"])
