"""Readies an instance so that its methods can be checked for any moment of its life."""

import ast
from collections.abc import Iterable, Iterator

from shapesafe.spec.sizes import opaque
from shapesafe.static.library.pytorch.tree import (
    instances,
    movable_tensors,
)
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import (
    ClassValue,
    FunctionNode,
    FunctionValue,
    Instance,
    is_module,
)
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.project.index import CONTAINER_CHANGERS
from shapesafe.static.project.tree_caches import tree_cache
from shapesafe.static.values import UNKNOWN, DeviceValue, TensorValue, Value, is_size


def methods_of(cls: ClassValue) -> Iterator[FunctionValue]:
    """Yield a class's own methods, and those that it inherits and does not override."""
    seen: set[str] = set()
    for base in cls.mro:
        yield from (method for method in base.methods if method.name not in seen)
        seen.update(str(name) for name in base.slots)


@tree_cache(maxsize=2048)
def own_changes(node: FunctionNode) -> tuple[dict[str, ast.AST], frozenset[str]]:
    """The attributes of `self` that a method changes, and how; and the methods that it calls."""
    changed: dict[str, ast.AST] = {}
    called: set[str] = set()
    own = next((parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)), "")
    waiting: list[ast.AST] = list(node.body) if isinstance(node.body, list) else []
    while waiting:
        match statement := waiting.pop():
            case ast.Assign([ast.Name()]):
                pass
            case ast.Assign([target], value) if name := _wrapped(target, value, own):
                changed.setdefault(name, statement)
            case ast.Assign(targets=targets):
                parts = [p for t in targets for p in (t.elts if isinstance(t, ast.Tuple) else [t])]
                changed |= {name: part for part in parts if (name := _own_attribute(part, own))}
            case ast.AnnAssign(target=target) if name := _own_attribute(target, own):
                changed[name] = target
            case ast.AugAssign(target=target) if name := _own_attribute(target, own):
                changed.setdefault(name, statement)
            case ast.Expr(
                value=ast.Call(func=ast.Attribute(value=owner, attr=method) as callee, args=args)
            ):
                if method in CONTAINER_CHANGERS and (name := _own_attribute(owner, own)):
                    changed.setdefault(name, statement)
                elif (
                    _own_attribute(callee, own) == "register_buffer"
                    and args
                    and isinstance(args[0], ast.Constant)
                ):
                    changed[str(args[0].value)] = callee
                elif name := _own_attribute(callee, own):
                    called.add(name)
            case _:
                for block in ("body", "orelse", "finalbody", "handlers", "cases"):
                    waiting += getattr(statement, block, ())
    return changed, frozenset(called)


def _wrapped(target: ast.expr, value: ast.expr, receiver: str) -> str | None:
    """`x` of `self.x = wrap(self.x)`, which takes it that `self.x` is in working order."""
    name = _own_attribute(target, receiver) if isinstance(target, ast.Attribute) else None
    given = value.args if isinstance(value, ast.Call) else []
    attributes = (one for one in given if isinstance(one, ast.Attribute))
    return name if any(_own_attribute(one, receiver) == name for one in attributes) else None


def _own_attribute(node: ast.expr, receiver: str) -> str | None:
    """`x` of `self.x` and of `self.x[key]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if type(node) is ast.Attribute and type(node.value) is ast.Name and node.value.id == receiver:
        return node.attr
    return None


def _changed_later(cls: ClassValue) -> dict[str, ast.AST]:
    """What the methods change, apart from those that the constructor calls."""
    own = (base for base in cls.mro if base.module and not base.module.is_stub)
    return _changed_by(tuple((method.name, method.node) for base in own for method in base.methods))


@tree_cache(maxsize=256)
def _changed_by(methods: tuple[tuple[str, FunctionNode], ...]) -> dict[str, ast.AST]:
    early = {"__init__", "__post_init__"}
    for _ in range(3):
        early |= {
            callee for name, node in methods if name in early for callee in own_changes(node)[1]
        }
    changed: dict[str, ast.AST] = {}
    for name, node in methods:
        for attribute, how in own_changes(node)[0].items() if name not in early else ():
            if not isinstance(changed.get(attribute), ast.Attribute):
                changed[attribute] = how
    return changed


def forget_mutable_state(m: AbstractMachine, root: Instance, *, is_built: bool = True) -> None:
    """Forget the state that calls change, such as a cache, and whether `eval()` was called.

    An instance that the program has built keeps its layers. One that we made up may be waiting
    for a method such as `setup` to replace them.
    """
    for instance in list(instances(m, root)):
        if "training" in instance.slots and instance.cls.is_module:
            m.store.write(instance, "training", MISSING)
        for name, how in _changed_later(instance.cls).items():
            value = m.settle(instance.slots.get(name, MISSING))
            is_rebound = isinstance(how, ast.Attribute)
            is_tensor = isinstance(value, TensorValue)
            if isinstance(how, ast.Assign):  # wrapped
                is_rebound = not is_module(value)
            is_layer = _is_layer(value)
            if (is_layer and is_built) or ((is_layer or is_tensor) and not is_rebound):
                continue
            is_counter = is_size(value) and isinstance(how, ast.AugAssign)
            m.store.write(instance, name, opaque(None) if is_counter else UNKNOWN)


def replaceable_layers(m: AbstractMachine, root: Instance) -> list[tuple[Instance, str, Value]]:
    """The layers and parameters that a method may assign anew, each with its owner and name."""
    return [
        (owner, name, value)
        for owner in instances(m, root)
        for name, how in _changed_later(owner.cls).items()
        if isinstance(how, ast.Attribute) and _is_layer(value := m.settle(owner.slots.get(name)))
    ]


def _is_layer(value: Value) -> bool:
    return is_module(value) or (isinstance(value, TensorValue) and value.is_parameter)


def device_of(m: AbstractMachine, instance: Instance) -> DeviceValue | Value:
    """The device that the module was sent to; MISSING if it was not, None if we cannot tell."""
    devices = {tensor.device for tensor in movable_tensors(m, instance)}
    placed = {device for device in devices if device is None or not device.movable}
    return MISSING if not placed else placed.pop() if len(devices) == 1 else None


def overridable(cls: ClassValue, others: Iterable[ClassValue]) -> list[str]:
    """Return the attributes that a subclass overrides or must, as they may be placeholders."""
    subclasses = [other for other in others if cls in other.mro[1:]]
    names = {name for subclass in subclasses for name in subclass.slots}
    unwritten = {method.name for method in methods_of(cls) if _is_unwritten(method)}
    if unwritten or "abc.ABC" in cls.ancestry:
        values = ((name, value) for base in cls.mro for name, value in base.slots.items())
        names |= unwritten | {name for name, value in values if isinstance(value, int | tuple)}
    names |= {name for name, value in cls.slots.items() if type(value) is int and value < 0}
    own = (name for name in names if isinstance(name, str) and not name.startswith("__"))
    return sorted(name for name in own if cls.find(name) is not MISSING)


def _is_unwritten(method: FunctionValue) -> bool:
    if isinstance(node := method.node, ast.Lambda):
        return False
    last, marks = node.body[-1], list(node.decorator_list)
    if isinstance(last, ast.Raise) and last.exc:
        marks.append(last.exc.func if isinstance(last.exc, ast.Call) else last.exc)
    names = map(method.home.module.index.dotted_name, marks)
    return any(
        name.endswith(("abstractmethod", "NotImplementedError", "NotImplemented")) for name in names
    )
