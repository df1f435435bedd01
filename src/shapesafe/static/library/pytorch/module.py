"""`nn.Module`."""

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from shapesafe.static.language.attributes import mirror, set_attribute
from shapesafe.static.library.pytorch.tensors import movable
from shapesafe.static.library.pytorch.tree import (
    BUFFER,
    CHILD,
    UNNAMED,
    Members,
    children,
    distinct_children,
    instances,
    modules,
    movable_tensors,
    tensors,
)
from shapesafe.static.machine.forgetting import forget, forget_effects
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, native, native_property
from shapesafe.static.machine.operators import lower
from shapesafe.static.objects.callables import MORE, Bound
from shapesafe.static.objects.definitions import FunctionValue, Instance
from shapesafe.static.objects.heap import MISSING, REST, Items, Sentinel
from shapesafe.static.objects.truths import lost
from shapesafe.static.project.effects import effects_of, root_name
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.rules.arguments import read_device
from shapesafe.static.state.aliases import escape
from shapesafe.static.state.join import cover, summarise
from shapesafe.static.values import (
    FLOATING,
    SOME_STR,
    UNKNOWN,
    DeviceValue,
    DType,
    Many,
    OpenShape,
    TensorValue,
    Value,
)

MODULE: Final = "torch.nn.Module"
_HOOKS: Final = Sentinel("hooks")
"""The key of a module's forward hooks."""


@native(MODULE, "__init__", spread=True)
def initialise(m: AbstractMachine, module: Value, /, *args: Value, **kwargs: Value) -> None:
    if isinstance(module, Instance) and module.cls.is_open and (args or kwargs):
        m.store.write(module, REST, UNKNOWN)


@native(MODULE, "__call__", spread=True)
def call(m: AbstractMachine, module: Value, /, *args: Value, **kwargs: Value) -> Value:
    if not isinstance(module, Instance):
        return UNKNOWN
    hooks = module.slots.get(_HOOKS, ())
    for hook in hooks if isinstance(hooks, tuple) else ():
        forget_effects(m, hook)
    if m.modes.has_global_hook or not (isinstance(hooks, tuple) and all(map(_only_looks, hooks))):
        return UNKNOWN
    m.log.called.pop(module, None)
    m.log.called[module] = m.modes.grad_enabled
    return m.call(m.attribute(module, "forward"), args, kwargs)


@native(MODULE, "register_forward_hook register_forward_pre_hook")
def add_hook(m: AbstractMachine, module: Instance, hook: Value, **options: Value) -> Value:
    forget_effects(m, hook)
    hooks = module.slots.get(_HOOKS, ())
    m.store.write(module, _HOOKS, (*hooks, hook) if isinstance(hooks, tuple) else UNKNOWN)
    return UNKNOWN


@native(
    "torch.nn.modules.module",
    """register_module_forward_hook register_module_forward_pre_hook
    register_module_parameter_registration_hook register_module_buffer_registration_hook
    register_module_module_registration_hook""",
)
def add_global_hook(m: AbstractMachine, hook: Value, **options: Value) -> Value:
    forget_effects(m, hook)
    if not _only_looks(hook):
        m.modes = replace(m.modes, has_global_hook=True)
    return UNKNOWN


def _only_looks(hook: Value) -> bool:
    """Whether a hook neither returns a new input or output, nor changes its arguments."""
    function = hook.function if isinstance(hook, Bound) else hook
    if not isinstance(function, FunctionValue) or isinstance(function.node, ast.Lambda):
        return False
    effects = effects_of(function.node)
    given = [parameter.arg for parameter in function.node.args.args][isinstance(hook, Bound) :]
    changed = {root_name(node) for node, _ in (*effects.stores, *effects.changes)}
    returns = (part.value for part in nodes_in(function.node) if isinstance(part, ast.Return))
    return changed.isdisjoint(given) and not any(returns)


@native_property(MODULE, "training")
def training(m: AbstractMachine, module: Instance) -> Value:
    return lost() if REST in module.slots and m.modes.training is True else m.modes.training


@native(MODULE, "train")
def train(m: AbstractMachine, module: Value, mode: Value = True) -> Value:
    for part in instances(m, module) if isinstance(module, Instance) else ():
        m.store.write(part, "training", m.truth(mode))
    return module


@native(MODULE, "eval")
def evaluate(m: AbstractMachine, module: Value) -> Value:
    return train(m, module, False)


@native(MODULE, "add_module register_module")
def add_module(
    m: AbstractMachine, module: Instance, name: Value, child: Value = MISSING, **kwargs: Value
) -> None:
    child = kwargs.get("module", child)
    if isinstance(name, str):
        m.store.write(module, name, child)
        m.store.write(module, (CHILD, name), True)
    else:
        earlier = [module.slots[UNNAMED]] if UNNAMED in module.slots else []
        m.store.write(module, UNNAMED, summarise(m, [*earlier, child]).element)
        if module.cls.module is not None:  # its own code may ask for the child by name
            m.store.write(module, REST, UNKNOWN)


@native(MODULE, "register_parameter")
def register_parameter(m: AbstractMachine, module: Value, name: Value, param: Value) -> Value:
    return set_attribute(m, module, name, param)


@native(MODULE, "register_buffer")
def register_buffer(
    m: AbstractMachine, module: Value, name: Value, tensor: Value, persistent: Value = True
) -> Value:
    if isinstance(tensor, TensorValue):
        tensor = replace(tensor, device=movable(tensor.device))
    if isinstance(module, Instance) and isinstance(name, str):
        m.store.write(module, (BUFFER, name), persistent)
    return set_attribute(m, module, name, tensor)


@native("torch.nn", "Buffer")
def buffer(m: AbstractMachine, data: Value, persistent: Value = True) -> Value:
    """Make a buffer of unknown device and precision, as its module is not known yet."""
    if not isinstance(data, TensorValue):
        return UNKNOWN
    return replace(data, device=None, dtype=_with_precision(data.dtype, FLOATING))


def _listing(m: AbstractMachine, found: Members, named: bool, other: Value = UNKNOWN) -> Value:
    items: Items = tuple(found.named) if named else tuple(value for _, value in found.named)
    if not found.is_complete:
        escape(m, items)
        items = Many((SOME_STR, other) if named else other)
    return m.new_list(items, "iterator")


def _lister(
    find: Callable[[AbstractMachine, Instance], Members], named: bool
) -> Callable[..., Value]:
    def list_them(m: AbstractMachine, module: Value) -> Value:
        return _listing(m, find(m, module), named) if isinstance(module, Instance) else UNKNOWN

    return list_them


def _tensor_lister(buffers: bool, named: bool) -> Callable[..., Value]:
    def list_them(m: AbstractMachine, module: Value, *args: Value, **options: Value) -> Value:
        recurse = options.pop("recurse", True)
        if args or options or not (isinstance(module, Instance) and isinstance(recurse, bool)):
            return Many(escape(m, module))
        found = tensors(m, module, buffers=buffers, recurse=recurse)
        devices = [t.device or UNKNOWN for _, t in found.named if isinstance(t, TensorValue)]
        where = cover(m, devices)
        some = TensorValue(
            OpenShape.unknown(), device=where if isinstance(where, DeviceValue) else None
        )
        for _, tensor in () if found.is_complete else found.named:
            if isinstance(tensor, TensorValue):
                some.may_be(tensor)
        return _listing(m, found, named, some)

    return list_them


for _named, _prefix in ((False, ""), (True, "named_")):
    NATIVES[f"{MODULE}.{_prefix}children"] = _lister(distinct_children, _named)
    NATIVES[f"{MODULE}.{_prefix}modules"] = _lister(modules, _named)
    NATIVES[f"{MODULE}.{_prefix}parameters"] = _tensor_lister(False, _named)
    NATIVES[f"{MODULE}.{_prefix}buffers"] = _tensor_lister(True, _named)


@native_property(MODULE, "_modules")
def registry(m: AbstractMachine, module: Instance) -> Value:
    found = children(m, module)
    return mirror(m, module, dict(found.named) if found.is_complete else {REST: UNKNOWN})


@native_property(MODULE, "_parameters _buffers")
def tensor_registry(m: AbstractMachine, module: Instance) -> Value:
    return mirror(m, module, {REST: UNKNOWN})


@native(MODULE, "set_submodule")
def set_submodule(
    m: AbstractMachine, root: Value, target: Value, module: Value, strict: Value = False
) -> None:
    if isinstance(target, str):
        path, _, name = target.rpartition(".")
        set_attribute(m, get_member(m, root, path), name, module)
    else:
        forget(m, [root])


@native(MODULE, "get_submodule get_parameter get_buffer")
def get_member(m: AbstractMachine, module: Value, target: Value) -> Value:
    if not isinstance(target, str):
        return UNKNOWN
    for name in filter(None, target.split(".")):
        module = m.attribute(module, name)
    return module


@native(MODULE, "apply")
def apply(m: AbstractMachine, module: Value, fn: Value) -> Value:
    found = modules(m, module) if isinstance(module, Instance) else Members()
    for _, part in reversed(found.named) if m.fuel > 0 else ():
        # Out of budget, the function is taken to do what nearly all do: fill in values.
        if m.fuel > 0 and found.is_complete:
            m.call(fn, (part,), {})
    return module


@native(MODULE, "requires_grad_")
def set_trainable(m: AbstractMachine, module: Value, requires_grad: Value = True) -> Value:
    flag = m.path.decide(m.truth(requires_grad))
    for _, tensor in (
        tensors(m, module, buffers=False).named if isinstance(module, Instance) else ()
    ):
        if isinstance(tensor, TensorValue):
            m.replace_tensor(tensor, replace(tensor, requires_grad=flag))
    return module


def _with_precision(dtype: DType | None, target: DType | None) -> DType | None:
    """Only floating-point tensors are cast."""
    kinds = {"float" in name for name in dtype.members} if dtype else {True, False}
    return target if kinds == {True} else dtype if kinds == {False} else None


def convert(
    m: AbstractMachine, module: Value, device: Value = MISSING, dtype: Value = MISSING
) -> Value:
    """Move and cast the parameters and buffers. MISSING leaves that part alone."""
    where = movable(device) if isinstance(device, DeviceValue) else None
    precision = dtype if isinstance(dtype, DType) else FLOATING
    for old in movable_tensors(m, module) if isinstance(module, Instance) else ():
        kind = old.dtype if dtype is MISSING else _with_precision(old.dtype, precision)
        place = old.device if device is MISSING else where
        if kind is not old.dtype or place is not old.device:
            new = TensorValue(old.shape, kind, place, old.requires_grad, old.layout, old.remark)
            m.replace_tensor(old, new)
    return module


@native(MODULE, "to", spread=True)
def to(m: AbstractMachine, module: Value, /, *args: Value, **kwargs: Value) -> Value:
    device, dtype = kwargs.get("device"), kwargs.get("dtype")
    for value in (lower(m, arg) for arg in (*args[:2], *[UNKNOWN] * (MORE in kwargs))):
        if isinstance(value, TensorValue):
            device, dtype = value.device or UNKNOWN, value.dtype or UNKNOWN
        elif isinstance(value, DType):
            dtype = value
        elif isinstance(value, DeviceValue | str | int) or value == SOME_STR:
            device = value
        elif value is not None:
            device, dtype = device or UNKNOWN, dtype or UNKNOWN
    where = MISSING if device is None else read_device(lower(m, device), None)
    return convert(m, module, where, MISSING if dtype is None else dtype)


@native(MODULE, "_apply")
def to_anything(m: AbstractMachine, module: Value, fn: Value, recurse: Value = True) -> Value:
    return to(m, module, UNKNOWN)


@native(MODULE, "to_empty")
def to_empty(m: AbstractMachine, module: Value, device: Value, recurse: Value = True) -> Value:
    return to(m, module, device=device)


@native(MODULE, "type")
def to_type(m: AbstractMachine, module: Value, dst_type: Value) -> Value:
    return to(m, module, dst_type if isinstance(dst_type, DType) else UNKNOWN)


@native(MODULE, "cuda")
def to_cuda(m: AbstractMachine, module: Value, device: Value = None) -> Value:
    return convert(m, module, DeviceValue("cuda", device if isinstance(device, int) else None))


@native(MODULE, "xpu mtia ipu")
def to_other_device(m: AbstractMachine, module: Value, device: Value = None) -> Value:
    return convert(m, module, None)


@native(MODULE, "cpu")
def to_cpu(m: AbstractMachine, module: Value) -> Value:
    return convert(m, module, DeviceValue("cpu"))


def _caster(name: str) -> Callable[..., Value]:
    return lambda m, module: convert(m, module, dtype=DType.named(name))


for _method, _dtype in {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "bfloat16": "bfloat16",
}.items():
    NATIVES[f"{MODULE}.{_method}"] = _caster(_dtype)


@native(
    MODULE,
    """zero_grad extra_repr share_memory compile register_backward_hook
    register_full_backward_hook register_full_backward_pre_hook""",
    spread=True,
)
def harmless(m: AbstractMachine, /, *args: Value, **kwargs: Value) -> Value:
    for hook in (*args[1:], *kwargs.values()):
        forget_effects(m, hook)
    return UNKNOWN
