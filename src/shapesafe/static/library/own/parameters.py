"""A model's parameters as a typed tuple, and gradients over them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from shapesafe.spec.conditions import all_of, equal
from shapesafe.spec.sizes import opaque
from shapesafe.static.language.subscripts import get_item
from shapesafe.static.library.pytorch.containers import WRAPPERS
from shapesafe.static.library.pytorch.tensors import require_loss
from shapesafe.static.library.pytorch.tree import tensors
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native, native_property
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.callables import External, Partial
from shapesafe.static.objects.definitions import ClassValue, DictValue, Instance
from shapesafe.static.objects.heap import REST, ListValue, Sentinel
from shapesafe.static.reporting.wording import value_text
from shapesafe.static.values import UNKNOWN, Many, TensorValue, Value

TUPLE_CLASSES: Final = tuple(f"shapesafe.{n}" for n in ("Parameters", "Dependent", "Gradients"))
_NAMED: Final = Sentinel("named")

Named = tuple[tuple[str, TensorValue], ...]


def named_tensors(m: AbstractMachine, value: Value) -> Named | None:
    """Return the tensors of a model or a parameter tuple; None unless all are known."""
    if not isinstance(value, Instance):
        return None
    if not value.cls.ancestry.isdisjoint(WRAPPERS):
        return named_tensors(m, m.attribute(value, "module"))
    if value.cls.is_module:
        found = tensors(m, value, buffers=False)
        pairs: Value = tuple(found.named) if found.is_complete else UNKNOWN
    else:
        pairs = value.slots.get(_NAMED, UNKNOWN) if REST not in value.slots else UNKNOWN
    if not isinstance(pairs, tuple):
        return None
    settled = ((name, m.settle(tensor)) for name, tensor in pairs)
    named = tuple((name, tensor) for name, tensor in settled if isinstance(tensor, TensorValue))
    return named if len(named) == len(pairs) else None


def _make(m: AbstractMachine, kind: str, named: tuple[tuple[str, Value], ...] | None) -> Value:
    cls = m.resolve(f"shapesafe.{kind}")
    if named is None or not isinstance(cls, ClassValue):
        return UNKNOWN
    made = Instance(m.store.clock, cls)
    made.slots[_NAMED] = named
    return made


def _convert(
    m: AbstractMachine, kind: str, value: Value, change: Callable[[TensorValue], Value]
) -> Value:
    """Each tensor of a model, of one of our tuples, or of a structure."""
    match m.settle(value):
        case TensorValue() as tensor:
            return change(tensor)
        case tuple() as items:
            return tuple(_convert(m, kind, item, change) for item in items)
        case ListValue(items=tuple() as items):
            return m.new_list(tuple(_convert(m, kind, item, change) for item in items))
        case DictValue(slots=slots):
            return m.new_dict({key: _convert(m, kind, item, change) for key, item in slots.items()})
        case Instance() as record if record.cls.fields:
            duplicate = Instance(m.store.clock, record.cls)
            duplicate.slots = {
                key: _convert(m, kind, item, change) for key, item in record.slots.items()
            }
            return duplicate
        case Instance() as holder:
            named = named_tensors(m, holder)
            return _make(m, kind, named and tuple((name, change(t)) for name, t in named))
        case None | int() | float() | str() as constant:
            return constant
    return UNKNOWN


@native("shapesafe", "flatten_parameters")
def flatten_parameters(m: AbstractMachine, model: Value) -> Value:
    return _make(m, "Parameters", named_tensors(m, model))


@native("shapesafe", "to_dependent")
def to_dependent(m: AbstractMachine, params: Value) -> Value:
    def view(tensor: TensorValue) -> Value:
        is_same = m.modes.grad_enabled or tensor.requires_grad is False
        return replace(tensor, requires_grad=tensor.requires_grad if is_same else None)

    return _convert(m, "Dependent", params, view)


@native("shapesafe", "to_parameter")
def to_parameter(m: AbstractMachine, tensors: Value) -> Value:
    def leaf(tensor: TensorValue) -> Value:
        made = replace(tensor, requires_grad=tensor.requires_grad if tensor.is_parameter else None)
        made.is_parameter = True
        return made

    return _convert(m, "Parameters", tensors, leaf)


@native("shapesafe", "grad")
def grad(
    m: AbstractMachine, loss: Value, params: Value, create_graph: Value = False, **options: Value
) -> Value:
    if isinstance(loss, TensorValue):
        require_loss(m, loss)
    flag = False if create_graph is False else None
    return _convert(m, "Gradients", params, lambda t: replace(t, requires_grad=flag, layout=None))


@native("shapesafe", "value_and_grad")
def value_and_grad(
    m: AbstractMachine,
    fn: Value,
    has_aux: Value = False,
    at: Value = None,
    create_graph: Value = False,
) -> Value:
    return Partial(External("shapesafe.value_and_grad.apply", True), (fn, at, create_graph), {})


@native("shapesafe.value_and_grad", "apply", spread=True)
def apply_value_and_grad(
    m: AbstractMachine,
    fn: Value,
    at: Value,
    create_graph: Value,
    model: Value,
    /,
    *batch: Value,
    **kwargs: Value,
) -> Value:
    result = m.call(fn, (model, *batch), kwargs)
    value = _convert(m, "Dependent", result, lambda tensor: replace(tensor, requires_grad=None))
    return value, grad(m, UNKNOWN, model if at is None else at, create_graph)


def require_same_list(
    m: AbstractMachine, model: Value, other: Named | None, what: str, advice: str
) -> bool:
    """Report if the tensors are sure not to be typed as the model's parameters are."""
    own = named_tensors(m, model)
    problem = None if own is None or other is None else _difference(m, own, other)
    if problem:
        subject = CallSite(m, "shapesafe").subject
        m.reporter.error(
            "parameters", f"{subject} got {what} another parameter list: {problem}; {advice}"
        )
    return problem is None


def _difference(m: AbstractMachine, own: Named, other: Named) -> str | None:
    if len(own) != len(other):
        return f"the model has {len(own)} parameters, not {len(other)}"
    for (name, mine), (_, theirs) in zip(own, other, strict=True):
        same_shape = (
            mine.sizes is None
            or theirs.sizes is None
            or (mine.rank == theirs.rank and all_of(*map(equal, mine.sizes, theirs.sizes)))
        )
        same_dtype = not (mine.dtype and theirs.dtype) or mine.dtype.members & theirs.dtype.members
        if m.path.decide(same_shape) is False or not same_dtype:
            facts = m.path.facts
            return (
                f"{name} is {value_text(facts, mine)} in the model, not {value_text(facts, theirs)}"
            )
    return None


def _given(m: AbstractMachine, value: Value) -> Named | None:
    items = m.iterate(value) if isinstance(value, tuple | ListValue) else Many()
    if isinstance(items, tuple) and all(isinstance(item, TensorValue) for item in items):
        return tuple(("", item) for item in items if isinstance(item, TensorValue))
    return named_tensors(m, value)


def require_tensors_of(m: AbstractMachine, model: Value, value: Value) -> bool:
    advice = "pass tensors that were made from this model's"
    return require_same_list(m, model, _given(m, value), "the tensors of", advice)


@native("shapesafe", "replace_parameters")
def replace_parameters(m: AbstractMachine, model: Value, params: Value) -> Value:
    require_tensors_of(m, model, params)
    return model


@native("shapesafe", "update_parameters")
def update_parameters(m: AbstractMachine, model: Value, tensors: Value) -> Value:
    return replace_parameters(m, model, tensors)


@native("shapesafe", "call_with", spread=True)
def call_with(
    m: AbstractMachine, model: Value, tensors: Value, /, *args: Value, **kwargs: Value
) -> Value:
    if not require_tensors_of(m, model, tensors):
        return UNKNOWN
    result = m.call(model, args, kwargs)
    return _convert(m, "Dependent", result, lambda tensor: replace(tensor, requires_grad=None))


@native(TUPLE_CLASSES, "__iter__")
def members(m: AbstractMachine, holder: Value) -> Value:
    named = named_tensors(m, holder)
    return Many() if named is None else tuple(tensor for _, tensor in named)


@native(TUPLE_CLASSES, "items")
def items(m: AbstractMachine, holder: Value) -> Value:
    named = named_tensors(m, holder)
    return Many() if named is None else named


@native_property(TUPLE_CLASSES, "names")
def names(m: AbstractMachine, holder: Value) -> Value:
    named = named_tensors(m, holder)
    return Many() if named is None else tuple(name for name, _ in named)


@native(TUPLE_CLASSES, "__len__")
def length(m: AbstractMachine, holder: Value) -> Value:
    named = named_tensors(m, holder)
    return opaque() if named is None else len(named)


@native(TUPLE_CLASSES, "__getitem__")
def member(m: AbstractMachine, holder: Value, key: Value) -> Value:
    if isinstance(key, str):
        return dict(named_tensors(m, holder) or ()).get(key, UNKNOWN)
    return get_item(m, members(m, holder), key)


@native(TUPLE_CLASSES, "map")
def each(m: AbstractMachine, holder: Instance, fn: Value, *others: Value) -> Value:
    named = named_tensors(m, holder)
    if named is None or not all(require_tensors_of(m, holder, other) for other in others):
        return UNKNOWN
    columns = [_given(m, other) for other in others]
    results = []
    for index, (name, tensor) in enumerate(named):
        result = m.call(fn, (tensor, *(c[index][1] if c else UNKNOWN for c in columns)), {})
        known = result if isinstance(result, TensorValue) else replace(tensor, requires_grad=None)
        results.append((name, known))
    require_same_list(
        m, holder, tuple(results), "from its function", "keep each tensor's shape and dtype"
    )
    return _make(m, "Gradients" if holder.cls.name == "Gradients" else "Dependent", tuple(results))
