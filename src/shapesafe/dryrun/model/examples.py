"""Inputs made from the annotations of `forward` or of the loss."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import torch
from torch import Tensor

from shapesafe.dryrun.fake.devices import stand_in
from shapesafe.dryrun.model.inputs import (
    Choice,
    InputError,
    OutOfDomain,
    check_sizes,
    contract_for,
    entry_of,
    floating_dtype,
    hinted_tensors,
    left_out,
    map_inputs,
)
from shapesafe.dryrun.model.subject import Subject
from shapesafe.dryrun.session import Session
from shapesafe.runtime.bindings import Bindings
from shapesafe.runtime.dims import dims_of
from shapesafe.runtime.examples import build_example
from shapesafe.runtime.hints import (
    NO_DEFAULT,
    DimHint,
    EachHint,
    Field,
    Hint,
    MappingHint,
    RecordHint,
    TensorHint,
    TupleHint,
    UnionHint,
    has_tensor_type,
    shapes_in,
    walk,
)
from shapesafe.spec.expressions import axis_names
from shapesafe.spec.shapes import Anonymous, Named, Single, Symbolic, Variadic

_GATHERING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Examples:
    is_named = True
    has_square = False
    varied: Sequence[str]
    left_out: Sequence[str]
    chosen: Sequence[str]
    only_optional: Sequence[str]
    alternatives: Sequence[Mapping[str, Any]]

    def __init__(self, subject: Subject, sizes: Mapping[str, int]) -> None:
        self._subject = subject
        self._contract = contract = contract_for(entry_of(subject))
        self._fields = [
            replace(field, hint=_with_named_axes(field.hint, field.name))
            for field in self._parameters()
        ]
        required = [field for field in self._fields if field.default is NO_DEFAULT]
        self._axes = _axes_of(self._fields)
        dims = dims_of(subject.inner, contract.owner)
        self._dims = dims if subject.loss is None else {}
        in_result = _axes_of([Field("", contract.result)])
        check_sizes(sizes, [*self._axes | in_result | self._dims], contract.place.short_name)

        primes = (n for n in count(5) if all(n % k for k in range(2, n)))
        spare = (n for n in primes if n not in {*sizes.values(), *dims.values()})
        # A loss need not use the model's names, so for it they are only a first try.
        first = {name: sizes.get(name) or dims.get(name) or next(spare) for name in self._axes}
        self.varied = [name for name in self._axes if name not in self._dims]
        self.chosen = [name for name in self.varied if name not in sizes]
        needs_optional = any(name in sizes for name in self._axes.keys() - _axes_of(required))
        self.first = Choice(first, optional=needs_optional or not required)
        self.has_optional = len(required) < len(self._fields)
        self.only_optional = [name for name in self.chosen if name not in _axes_of(required)]
        self.left_out = (
            left_out(contract, [field.name for field in self._fields])
            if subject.loss is None
            else []
        )
        self.has_lists = any(isinstance(field.hint, EachHint) for field in required)
        self.alternatives = list(self._alternatives(sizes))

    def _alternatives(self, sizes: Mapping[str, int]) -> Iterator[Mapping[str, Any]]:
        if self.has_optional and not self.first.optional:
            yield {"optional": True}
        if any(map(_has_both_kinds, self._tensor_hints())):
            yield from ({"dtype": dtype} for dtype in (torch.int64, torch.bool))
        if self.has_lists:
            yield from ({"length": length} for length in (1, 3, 4, 5, 6, 8))
        if any(is_variadic for name, is_variadic in self._axes.items() if name not in sizes):
            yield from ({"rank": rank} for rank in (2, 3, 0))

    def _parameters(self) -> Iterator[Field]:
        contract = self._contract
        kinds = [parameter.kind for parameter in contract.signature.parameters.values()]
        pairs = list(zip(contract.parameters, kinds, strict=True))
        if not pairs:
            name = contract.place.short_name
            raise InputError(f"{name} takes no arguments. A loss is loss(model, *inputs).")
        for field, kind in pairs[kinds[:1] != [_GATHERING[0]] :]:
            what = f"the input `{field.name}` of {contract.place.short_name}"
            lacks_keys = any(isinstance(part, MappingHint) for part in walk(field.hint))
            is_required = kind not in _GATHERING and field.default is NO_DEFAULT
            if kind not in _GATHERING and has_tensor_type(field.hint) and not lacks_keys:
                yield field
            elif is_required and lacks_keys:
                raise InputError(
                    f"{what} is a mapping, whose annotation gives no keys. "
                    "Make it a TypedDict, or pass an example: preflight(model, batch)."
                )
            elif is_required:
                raise self._unannotated(what)
        if len(pairs) <= 2 and _GATHERING[0] in kinds:
            raise self._unannotated(f"the input of {type(self._subject.inner).__name__}")

    @staticmethod
    def _unannotated(what: str) -> InputError:
        return InputError(
            f"{what} has neither a tensor annotation nor an example. Annotate it, as in "
            'Float[Tensor, "batch 3 32 32"], or give a loss whose inputs are annotated, or pass '
            "examples: preflight(model, x, ...)."
        )

    def _tensor_hints(self) -> list[TensorHint]:
        parts = (part for field in self._fields for part in walk(field.hint))
        return [part for part in parts if isinstance(part, TensorHint)]

    def make(self, session: Session, choice: Choice) -> tuple[list[Any], dict[str, Any]]:
        parameters = self._contract.signature.parameters
        known = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        known[next(iter(parameters))] = self._subject.inner
        bindings = Bindings(known)
        for name, size in {**self._dims, **choice.sizes}.items():
            bindings.bind(name, size, "preflight")
            bindings.bind(f"*{name}", (size,) * choice.rank, "preflight")
        made = {}
        for field in self._fields:
            if choice.optional or field.default is NO_DEFAULT:
                made[field.name] = known[field.name] = self._example(
                    session, field, bindings, choice
                )
        by_position = [n for n in made if parameters[n].kind is inspect.Parameter.POSITIONAL_ONLY]
        return [made.pop(name) for name in by_position], made

    def _example(self, session: Session, field: Field, bindings: Bindings, choice: Choice) -> Any:
        preferred = choice.dtype or floating_dtype(self._subject.inner)

        def plain(hint: TensorHint, path: str) -> TensorHint:
            fits = hint.dtypes is None or preferred in hint.dtypes
            tensor_type = replace(hint.tensor_type, device=None, device_var=None)
            dtypes = frozenset({preferred}) if fits else hint.dtypes
            return replace(hint, tensor_type=tensor_type, dtypes=dtypes)

        try:
            value = build_example(_map_tensors(field.hint, plain, ""), bindings, field.name)
            if isinstance(field.hint, EachHint):
                value = type(value)(value[:1] * choice.length)
        except (ValueError, ZeroDivisionError) as error:
            raise OutOfDomain(str(error)) from None
        devices = {id(t): h.tensor_type.device for t, h in hinted_tensors(field.hint, value)}

        def placed(tensor: Tensor) -> Tensor:
            wanted, target = devices.get(id(tensor)), session.target_device
            is_elsewhere = wanted is not None and not wanted.admits(target.type, target.index)
            fake = session.imitate(
                tensor, stand_in(torch.device(str(wanted))) if is_elsewhere else session.target
            )
            fake.block.values = fake.block.origin = None  # An example's values mean nothing.
            return fake

        return map_inputs(placed, [value])[0]


def _has_both_kinds(hint: TensorHint) -> bool:
    return hint.dtypes is None or {torch.float32, torch.int64} <= hint.dtypes


def _axes_of(fields: list[Field]) -> dict[str, bool]:
    """Each axis, and whether it is variadic."""
    axes: dict[str, bool] = {}
    for field in fields:
        if isinstance(field.hint, DimHint):
            axes[field.name] = False
        for axis in (axis for shape in shapes_in(field.hint) for axis in shape.axes):
            if isinstance(axis, Named | Variadic) and axis.name:
                axes[axis.name] = isinstance(axis, Variadic)
            elif isinstance(axis, Symbolic):
                axes |= dict.fromkeys(axis_names(axis.expression), False)
    return axes


def _with_named_axes(hint: Hint, name: str) -> Hint:
    """Name `_` and `...`, so that they too can take the sizes that the model demands."""

    def rename(hint: TensorHint, path: str) -> TensorHint:
        shape = hint.tensor_type.shape

        def named(axes: tuple[Single, ...], start: int) -> tuple[Single, ...]:
            return tuple(
                Named(f"{path}.size({index})") if isinstance(axis, Anonymous) else axis
                for index, axis in enumerate(axes, start)
            )

        shape = replace(
            shape,
            before=named(shape.before, 0),
            after=named(shape.after, -len(shape.after)),
            variadic=shape.variadic and Variadic(shape.variadic.name or "..."),
        )
        return replace(hint, tensor_type=replace(hint.tensor_type, shape=shape))

    return _map_tensors(hint, rename, name)


def _map_tensors(hint: Hint, function: Any, path: str) -> Hint:
    if isinstance(hint, TensorHint):
        mapped: Hint = function(hint, path)
        return mapped
    if isinstance(hint, UnionHint):
        parts = tuple(_map_tensors(part, function, path) for part in hint.alternatives)
        return replace(hint, alternatives=parts)
    if isinstance(hint, TupleHint):
        items = enumerate(hint.items)
        return replace(
            hint, items=tuple(_map_tensors(h, function, f"{path}[{n}]") for n, h in items)
        )
    if isinstance(hint, EachHint):
        return replace(hint, item=_map_tensors(hint.item, function, f"{path}[0]"))
    if isinstance(hint, RecordHint):
        fields = (replace(f, hint=_map_tensors(f.hint, function, f.name)) for f in hint.fields)
        return replace(hint, fields=tuple(fields))
    return hint
