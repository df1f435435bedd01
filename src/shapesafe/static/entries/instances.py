"""Readies an instance so that its methods can be checked for any moment of its life."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from shapesafe.spec.sizes import opaque
from shapesafe.static.library.pytorch.tree import (
    UNNAMED,
    instances,
    modules,
    movable_tensors,
    options,
    tensors,
)
from shapesafe.static.machine.join import elements
from shapesafe.static.machine.state import Machine
from shapesafe.static.objects.callables import Function, FunctionNode
from shapesafe.static.objects.heap import (
    MISSING,
    REST,
    ClassValue,
    DictValue,
    Instance,
    ListValue,
    Place,
    is_module,
)
from shapesafe.static.values import UNKNOWN, Device, TensorValue, Value, is_size

_CHANGERS = frozenset({"append", "extend", "insert", "pop", "clear", "update", "add", "setdefault"})


def methods_of(cls: ClassValue) -> Iterator[Function]:
    """Its own, and those that it inherits and does not override."""
    seen: set[str] = set()
    for base in cls.mro:
        yield from (method for method in base.methods if method.name not in seen)
        seen.update(str(name) for name in base.slots)


@lru_cache(maxsize=2048)
def _effects(node: FunctionNode) -> tuple[dict[str, ast.AST], frozenset[str]]:
    """The attributes of `self` that a method changes, and how; and the methods that it calls."""
    changed: dict[str, ast.AST] = {}
    called: set[str] = set()
    waiting: list[ast.AST] = list(node.body) if isinstance(node.body, list) else []
    while waiting:
        match statement := waiting.pop():
            case ast.Assign(targets=targets):
                parts = [p for t in targets for p in (t.elts if isinstance(t, ast.Tuple) else [t])]
                changed |= {name: part for part in parts if (name := _own_attribute(part))}
            case ast.AnnAssign(target=target) if name := _own_attribute(target):
                changed[name] = target
            case ast.AugAssign(target=target) if name := _own_attribute(target):
                changed.setdefault(name, statement)
            case ast.Expr(
                value=ast.Call(func=ast.Attribute(value=owner, attr=method) as callee, args=args)
            ):
                if method in _CHANGERS and (name := _own_attribute(owner)):
                    changed.setdefault(name, statement)
                elif (
                    _own_attribute(callee) == "register_buffer"
                    and args
                    and isinstance(args[0], ast.Constant)
                ):
                    changed[str(args[0].value)] = callee
                elif name := _own_attribute(callee):
                    called.add(name)
            case _:
                for block in ("body", "orelse", "finalbody", "handlers", "cases"):
                    waiting += getattr(statement, block, ())
    return changed, frozenset(called)


def _own_attribute(node: ast.expr) -> str | None:
    """`x` of `self.x` and of `self.x[key]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
    return node.attr if is_own and isinstance(node, ast.Attribute) else None


def _changed_later(cls: ClassValue) -> dict[str, ast.AST]:
    """What the methods change, apart from those that the constructor calls."""
    every = [m for base in cls.mro if base.module and not base.module.is_stub for m in base.methods]
    early = {"__init__", "__post_init__"}
    for _ in range(3):
        early |= {
            name for method in every if method.name in early for name in _effects(method.node)[1]
        }
    changed: dict[str, ast.AST] = {}
    for method in every:
        if method.name not in early:
            changed |= _effects(method.node)[0]
    return changed


def age(m: Machine, root: Instance) -> None:
    """Forget the state that calls change, such as a cache, and whether `eval()` was called."""
    changes: dict[ClassValue, dict[str, ast.AST]] = {}
    for instance in list(instances(m, root)):
        if "training" in instance.slots and instance.cls.is_module:
            m.store.write(instance, "training", MISSING)
        if instance.cls not in changes:
            changes[instance.cls] = _changed_later(instance.cls)
        for name, how in changes[instance.cls].items():
            value = m.settle(instance.slots.get(name, MISSING))
            is_rebound = isinstance(how, ast.Attribute)
            if is_module(value) or (
                isinstance(value, TensorValue) and (value.is_parameter or not is_rebound)
            ):
                continue
            is_counter = is_size(value) and isinstance(how, ast.AugAssign)
            m.store.write(instance, name, opaque(None) if is_counter else UNKNOWN)


def home_of(m: Machine, instance: Instance) -> Device | Value:
    """The device that the module was sent to; MISSING if it was not, None if we cannot tell."""
    devices = {tensor.device for tensor in movable_tensors(m, instance)}
    placed = {device for device in devices if device is None or not device.movable}
    return MISSING if not placed else placed.pop() if len(devices) == 1 else None


def stray_layers(m: Machine, root: Instance) -> Iterator[tuple[Instance, Place, str]]:
    """Trainable layers in a plain list or dict, which torch does not register; and where."""
    tree = modules(m, root)
    registered = {module for _, module in tree.named if isinstance(module, Instance)}
    owned = {tensor for _, tensor in tensors(m, root, buffers=False).named}
    if not tree.is_complete and any(
        (len(module.slots) and REST in module.slots) or _has_unnamed(module)
        for module in registered
    ):
        return
    for owner in instances(m, root):
        for name, value in owner.slots.items():
            for layer in _held(m.settle(value)) if isinstance(name, str) else ():
                own = [t for _, t in tensors(m, layer, buffers=False).named if t not in owned]
                is_trainable = any(isinstance(t, TensorValue) and t.requires_grad for t in own)
                is_own = layer.serial > owner.serial
                if is_trainable and is_own and (place := _assignment(owner.cls, str(name))):
                    yield layer, place, str(name)


def _has_unnamed(module: Instance) -> bool:
    return UNNAMED in module.slots


def _held(value: Value) -> Iterator[Instance]:
    if isinstance(value, ListValue):
        items = elements(value.items)
    else:
        items = (
            tuple(value.slots.values())
            if isinstance(value, DictValue)
            else value
            if isinstance(value, tuple)
            else ()
        )
    for item in (option for item in items for option in options(item)):
        if isinstance(item, Instance) and item.cls.is_module:
            yield item


def _assignment(cls: ClassValue, name: str) -> Place | None:
    for base in cls.mro:
        for method in base.methods if base.module and base.module.is_checked else ():
            target = _effects(method.node)[0].get(name)
            if base.module and method.name == "__init__" and isinstance(target, ast.Attribute):
                return Place(base.module.source, target)
    return None
