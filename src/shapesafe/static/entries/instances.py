"""Readies an instance so that its methods can be checked for any moment of its life."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache

from shapesafe.spec.sizes import opaque
from shapesafe.static.library.pytorch.tree import (
    instances,
    movable_tensors,
)
from shapesafe.static.machine.interface import Machine
from shapesafe.static.objects.definitions import (
    ClassValue,
    Function,
    FunctionNode,
    Instance,
    is_module,
)
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.values import UNKNOWN, Device, TensorValue, Value, is_size

_CHANGERS = frozenset({"append", "extend", "insert", "pop", "clear", "update", "add", "setdefault"})


def methods_of(cls: ClassValue) -> Iterator[Function]:
    """Its own, and those that it inherits and does not override."""
    seen: set[str] = set()
    for base in cls.mro:
        yield from (method for method in base.methods if method.name not in seen)
        seen.update(str(name) for name in base.slots)


@lru_cache(maxsize=2048)
def effects_of(node: FunctionNode) -> tuple[dict[str, ast.AST], frozenset[str]]:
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
            name for method in every if method.name in early for name in effects_of(method.node)[1]
        }
    changed: dict[str, ast.AST] = {}
    for method in every:
        if method.name not in early:
            changed |= effects_of(method.node)[0]
    return changed


def forget_mutable_state(m: Machine, root: Instance, *, is_built: bool = True) -> None:
    """Forget the state that calls change, such as a cache, and whether `eval()` was called.

    An instance that the program has built keeps its layers. One that we made up may be waiting
    for a method such as `setup` to replace them.
    """
    changes: dict[ClassValue, dict[str, ast.AST]] = {}
    for instance in list(instances(m, root)):
        if "training" in instance.slots and instance.cls.is_module:
            m.store.write(instance, "training", MISSING)
        if instance.cls not in changes:
            changes[instance.cls] = _changed_later(instance.cls)
        for name, how in changes[instance.cls].items():
            value = m.settle(instance.slots.get(name, MISSING))
            is_rebound = isinstance(how, ast.Attribute)
            is_tensor = isinstance(value, TensorValue)
            is_layer = is_module(value) or (isinstance(value, TensorValue) and value.is_parameter)
            if (is_layer and is_built) or ((is_layer or is_tensor) and not is_rebound):
                continue
            is_counter = is_size(value) and isinstance(how, ast.AugAssign)
            m.store.write(instance, name, opaque(None) if is_counter else UNKNOWN)


def device_of(m: Machine, instance: Instance) -> Device | Value:
    """The device that the module was sent to; MISSING if it was not, None if we cannot tell."""
    devices = {tensor.device for tensor in movable_tensors(m, instance)}
    placed = {device for device in devices if device is None or not device.movable}
    return MISSING if not placed else placed.pop() if len(devices) == 1 else None


def overridable(cls: ClassValue, others: Iterable[ClassValue]) -> list[str]:
    """What a subclass overrides, or must; a base's own value for it may be a placeholder."""
    subclasses = [other for other in others if cls in other.mro[1:]]
    names = {name for subclass in subclasses for name in subclass.slots}
    unwritten = {method.name for method in methods_of(cls) if _is_unwritten(method.node)}
    if unwritten or "abc.ABC" in cls.ancestry:
        values = ((name, value) for base in cls.mro for name, value in base.slots.items())
        names |= unwritten | {name for name, value in values if isinstance(value, int | tuple)}
    own = (name for name in names if isinstance(name, str) and not name.startswith("__"))
    return sorted(name for name in own if cls.find(name) is not MISSING)


def _is_unwritten(node: FunctionNode) -> bool:
    if isinstance(node, ast.Lambda):
        return False
    last = node.body[-1]
    marks = [
        *node.decorator_list,
        *([last.exc] if isinstance(last, ast.Raise) and last.exc else []),
    ]
    return any(
        word in ast.unparse(m) for m in marks for word in ("abstractmethod", "NotImplemented")
    )
