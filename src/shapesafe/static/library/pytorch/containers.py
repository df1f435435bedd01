"""`Sequential`, the lists and dicts of modules and of parameters, and parallel wrappers."""

from dataclasses import replace
from typing import Final

from shapesafe.spec.sizes import opaque
from shapesafe.static.language.kinds import as_key
from shapesafe.static.language.subscripts import get_item
from shapesafe.static.language.truth import contains
from shapesafe.static.library.pytorch.module import add_module, convert
from shapesafe.static.library.pytorch.tensors import parameter
from shapesafe.static.library.pytorch.tree import UNNAMED, children
from shapesafe.static.machine.forgetting import forget
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.definitions import DictValue, Instance
from shapesafe.static.objects.heap import MISSING, REST, Items, Spread
from shapesafe.static.objects.truths import lost
from shapesafe.static.state.branching import choose
from shapesafe.static.state.join import elements, summarise
from shapesafe.static.state.summaries import element_of, is_similar
from shapesafe.static.values import SOME_STR, UNKNOWN, Axes, Many, TensorValue, Value

SEQUENTIAL: Final = "torch.nn.Sequential"
_LISTS: Final = (SEQUENTIAL, "torch.nn.ModuleList", "torch.nn.ParameterList")
_DICTS: Final = ("torch.nn.ModuleDict", "torch.nn.ParameterDict")
WRAPPERS: Final = ("torch.nn.DataParallel", "torch.nn.parallel.DistributedDataParallel")
CONTAINERS: Final = (*_LISTS, *_DICTS, *WRAPPERS)
_MAX_PASSES: Final = 3


def _items(m: AbstractMachine, container: Instance) -> Items:
    found = children(m, container)
    values = tuple(value for _, value in found.named)
    return values if found.is_complete else summarise(m, values)


def _add(m: AbstractMachine, container: Instance, name: Value, item: Value) -> None:
    holds_parameters = any(".Parameter" in name for name in container.cls.ancestry)
    if holds_parameters and isinstance(item, TensorValue) and not item.is_parameter:
        item = parameter(m, item)
    add_module(m, container, name, item)


@native(SEQUENTIAL, "__init__", spread=True)
def make_sequential(m: AbstractMachine, container: Instance, *layers: Value) -> None:
    if len(layers) == 1 and isinstance(layers[0], DictValue):
        update(m, container, layers[0])
    elif len(layers) == 1 and layers[0] is UNKNOWN:
        extend(m, container, Many())
    elif any(isinstance(layer, Spread | Axes) for layer in layers):
        known = (layer.element if isinstance(layer, Spread) else layer for layer in layers)
        extend(m, container, summarise(m, known))
    else:
        extend(m, container, layers)


@native(SEQUENTIAL, "forward")
def run_in_order(m: AbstractMachine, container: Instance, input: Value) -> Value:
    layers = _items(m, container)
    if isinstance(layers, Many):
        return _run_any_number(m, layers, input)
    for layer in layers:
        input = m.call(m.settle(layer), (input,), {})
    return input


@native((*_LISTS[1:], *_DICTS), "forward", spread=True)
def refuse_call(m: AbstractMachine, container: Instance, /, *args: Value, **kwargs: Value) -> Value:
    if container.cls.module is None:
        what = f"{CallSite(m, container.cls.name).subject} is a {container.cls.name}"
        m.reporter.error("shape", f"{what}, which cannot be called; call its items")
    return UNKNOWN


def _run_any_number(
    m: AbstractMachine, layers: Many, value: Value, passes: int = _MAX_PASSES
) -> Value:
    def once() -> Value:
        return m.call(element_of(layers), (value,), {})

    after = choose(m, lost(), once, lambda: value, suspect=True)
    if is_similar(value, after):
        return after
    return _run_any_number(m, layers, after, passes - 1) if passes > 1 else UNKNOWN


@native(_LISTS, "extend __iadd__")
def extend(m: AbstractMachine, container: Instance, modules: Value) -> Value:
    items, count = m.iterate(modules), length(m, container)
    if isinstance(items, tuple) and isinstance(count, int):
        for index, item in enumerate(items, count):
            _add(m, container, str(index), item)
    else:
        for item in elements(items):
            _add(m, container, SOME_STR, item)
    return container


@native(_LISTS[1:], "__init__")
def make_list(
    m: AbstractMachine, container: Instance, modules: Value = None, values: Value = None
) -> None:
    for given in (modules, values):
        if given is not None:
            extend(m, container, given)


@native(_LISTS, "append")
def append(m: AbstractMachine, container: Instance, module: Value) -> Value:
    return extend(m, container, (module,))


@native(_LISTS, "__add__")
def joined(m: AbstractMachine, container: Instance, other: Value) -> Value:
    plain = next(cls for cls in container.cls.mro if cls.module is None)
    duplicate = Instance(m.store.clock, plain)
    extend(m, duplicate, container)
    return extend(m, duplicate, other)


def _edit(m: AbstractMachine, container: Instance, method: str, *args: Value) -> Value:
    """Apply a method of lists, and number the items afresh."""
    items = m.new_list(_items(m, container))
    result = m.call_method(items, method, *args)
    for name, _ in children(m, container).named:
        m.store.write(container, name, MISSING)
    m.store.write(container, UNNAMED, MISSING)
    extend(m, container, items)
    return result


@native(_LISTS, "insert")
def insert(m: AbstractMachine, container: Instance, index: Value, module: Value) -> Value:
    _edit(m, container, "insert", index, module)
    return container


@native(_LISTS, "pop __delitem__")
def pop(m: AbstractMachine, container: Instance, key: Value) -> Value:
    return _edit(m, container, "pop", key)


@native((*_LISTS, *_DICTS), "__len__")
def length(m: AbstractMachine, container: Instance) -> Value:
    found = children(m, container)
    return len(found.named) if found.is_complete else opaque()


@native(_LISTS, "__iter__")
@native(_DICTS, "values")
def each(m: AbstractMachine, container: Instance) -> Value:
    return _items(m, container)


@native(_LISTS, "__getitem__")
def at_position(m: AbstractMachine, container: Instance, key: Value) -> Value:
    item = get_item(m, _items(m, container), key)
    if not isinstance(key, slice):
        return item
    if SEQUENTIAL in container.cls.ancestry:  # its slices keep their names
        if isinstance(item, Many):
            item = Spread(item.element)
        else:
            item = m.new_dict(dict(children(m, container).named[key] if item else ()))
    return m.call(container.cls, (item,), {})


@native(_LISTS, "__setitem__")
def put_at_position(m: AbstractMachine, container: Instance, key: Value, module: Value) -> None:
    found = children(m, container)
    if found.is_complete and isinstance(key, int) and -len(found.named) <= key < len(found.named):
        _add(m, container, found.named[key][0], module)
    else:
        _add(m, container, SOME_STR, module)


@native(_DICTS, "__init__ update")
def update(
    m: AbstractMachine, container: Instance, modules: Value = None, parameters: Value = None
) -> None:
    for given in (modules, parameters):
        if isinstance(given, Instance):
            given = m.call_method(given, "items")
        table = m.call(m.resolve("builtins.dict"), () if given is None else (given,), {})
        for key, value in table.slots.items() if isinstance(table, DictValue) else ():
            _add(m, container, key, value)
            if key is REST:
                m.store.write(container, REST, UNKNOWN)


@native(_DICTS, "__setitem__")
def put_by_name(m: AbstractMachine, container: Instance, key: Value, module: Value) -> None:
    _add(m, container, as_key(key), module)


def _table(m: AbstractMachine, container: Instance) -> DictValue:
    found = children(m, container)
    known = {name: value for name, value in found.named if name != "?"}
    return m.new_dict(known if found.is_complete else known | {REST: UNKNOWN})


@native(_DICTS, "__getitem__")
def by_name(m: AbstractMachine, container: Instance, key: Value) -> Value:
    return get_item(m, _table(m, container), key)


@native(_DICTS, "__contains__")
def has(m: AbstractMachine, container: Instance, key: Value) -> Value:
    verdict = contains(m, _table(m, container), key)
    return lost() if verdict is None else verdict


@native(_DICTS, "__iter__ keys")
def names(m: AbstractMachine, container: Instance) -> Value:
    return m.iterate(_table(m, container))


@native(_DICTS, "items")
def pairs(m: AbstractMachine, container: Instance) -> Value:
    return m.call_method(_table(m, container), "items")


@native(_DICTS, "pop __delitem__")
def pop_by_name(m: AbstractMachine, container: Instance, key: Value) -> Value:
    item = by_name(m, container, key)
    m.store.write(container, *((key, MISSING) if isinstance(key, str) else (REST, UNKNOWN)))
    return item


@native(_DICTS, "clear", spread=True)
@native(_DICTS[1], "setdefault popitem __ior__", spread=True)
def change_otherwise(
    m: AbstractMachine, container: Instance, /, *args: Value, **kwargs: Value
) -> Value:
    forget(m, [container])
    return UNKNOWN


@native(WRAPPERS, "__init__", spread=True)
def wrap(
    m: AbstractMachine, wrapper: Instance, module: Value, /, *args: Value, **kwargs: Value
) -> None:
    add_module(m, wrapper, "module", convert(m, module, device=None))


@native(WRAPPERS, "forward", spread=True)
def run_wrapped(m: AbstractMachine, wrapper: Instance, /, *args: Value, **kwargs: Value) -> Value:
    """Call the wrapped module, on inputs that the wrapper has moved to its device."""
    moved = [replace(arg, device=None) if isinstance(arg, TensorValue) else arg for arg in args]
    result = m.call(m.attribute(wrapper, "module"), moved, kwargs)
    has_batch = isinstance(result, TensorValue) and result.rank
    return result if has_batch or WRAPPERS[1] in wrapper.cls.ancestry else UNKNOWN
