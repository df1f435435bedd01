"""Write a contract out as straight-line comparisons.

Passing them proves that a call fits. Anything else, a wrong value or merely an unusual one, is
left to `matching`, which has the last word. No text of the user's gets into the source: only
parameter names, and attribute names that Python's parser has accepted as such.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from shapesafe.runtime.contract import Contract
from shapesafe.runtime.dims import KEY
from shapesafe.runtime.expression_source import expression_source
from shapesafe.runtime.hints import (
    NO_DEFAULT,
    BeartypeHint,
    ClassHint,
    DimHint,
    EachHint,
    Hint,
    MappingHint,
    RecordHint,
    TensorHint,
    TupleHint,
    Unchecked,
    UnionHint,
    shapes_in,
)
from shapesafe.runtime.matching import is_dim
from shapesafe.runtime.plain import beartype_accepts, is_scalar
from shapesafe.spec.expressions import argument_names, axis_names
from shapesafe.spec.shapes import Anonymous, Fixed, Named, Shape, Single, Symbolic
from shapesafe.torch_compat.tracing import surely

PREFIX = "_ss_"


class NotStraight(Exception):
    """The contract needs `matching`, for example to try one alternative after another."""


class Checks:
    """The lines that check one call. A failed comparison raises, and nobody reads the error."""

    def __init__(self, contract: Contract, traced: bool) -> None:
        self.contract = contract
        self.constants: dict[str, Any] = {}
        self.traced = traced
        self.variables: dict[str, str] = {}  # by the keys of `Bindings`
        self.bound_by_arguments: dict[str, str] = {}
        self._optional: dict[str, None] = {}  # those that may stay unbound, as None
        self._bound: set[str] = set()
        self._lines: list[str] = []
        self._depth = 0
        self._count = 0

    def for_arguments(self) -> list[str]:
        contract = self.contract
        if any(len(path) > 1 for path in contract.dim_paths):
            raise NotStraight
        if contract.is_constructor and contract.dim_paths:
            raise NotStraight
        if contract.instance is not None and not contract.is_constructor:
            self._read_instance(contract.instance)
        for parameter in contract.parameters:
            if is_dim(parameter.hint):
                self._dim(parameter.name, parameter.hint)
        for parameter in contract.parameters:
            if is_dim(parameter.hint) or isinstance(parameter.hint, Unchecked):
                continue
            if parameter.default is NO_DEFAULT or isinstance(parameter.hint, ClassHint):
                self._parameter(parameter.name, parameter.hint, parameter.default)
            else:
                with self._branch(f"if {parameter.name} is not {self.name(parameter.default)}:"):
                    self._value(parameter.hint, parameter.name)
        self.bound_by_arguments = dict(self.variables)
        return self._take()

    def for_result(self, value: str) -> list[str]:
        # The result binds into copies, so that a second look at it starts from the same place.
        for key in self.bound_by_arguments:
            if key not in self._bound:
                self.variables[key] = self._temporary(self.variables[key])
        self._value(self.contract.result, value)
        return self._take()

    def preamble(self) -> list[str]:
        variables = self.variables | self.bound_by_arguments
        return [f"{variables[key]} = None" for key in self._optional]

    def name(self, constant: object) -> str:
        """A name by which the source reaches an object."""
        if constant is None:
            return "None"
        for name, known in self.constants.items():
            if known is constant:
                return name
        name = f"{PREFIX}c{len(self.constants)}"
        self.constants[name] = constant
        return name

    def _take(self) -> list[str]:
        lines, self._lines = self._lines, []
        return lines or ["pass"]

    def _emit(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    def _refuse_if(self, condition: str) -> None:
        self._emit(f"if {condition}: raise {self.name(ValueError)}")

    def _differ(self, left: str, right: str) -> str:
        return f"{self.name(surely)}({left} != {right})" if self.traced else f"{left} != {right}"

    def _temporary(self, expression: str = "") -> str:
        self._count += 1
        name = f"{PREFIX}t{self._count}"
        if expression:
            self._emit(f"{name} = {expression}")
        return name

    def _variable(self, key: str) -> str:
        return self.variables.setdefault(key, f"{PREFIX}a{len(self.variables)}")

    @contextmanager
    def _branch(self, header: str) -> Iterator[None]:
        """Lines that may run any number of times, so what they bind may be bound or not."""
        self._emit(header)
        self._depth += 1
        bound, start = set(self._bound), len(self._lines)
        yield
        if len(self._lines) == start:
            self._emit("pass")
        self._depth -= 1
        self._bound = bound

    def _agree(self, key: str, value: str, is_size: bool = True) -> None:
        variable = self._variable(key)
        differ = self._differ(value, variable) if is_size else f"{value} != {variable}"
        if key in self._bound:
            self._refuse_if(differ)
        elif key in self._optional or self._depth:
            self._optional[key] = None
            self._emit(f"if {variable} is None: {variable} = {value}")
            self._emit(f"elif {differ}: raise {self.name(ValueError)}")
        else:
            self._emit(f"{variable} = {value}")
        self._bound.add(key)

    def _read_instance(self, instance: str) -> None:
        hints = [*(parameter.hint for parameter in self.contract.parameters), self.contract.result]
        names: dict[str, None] = {}
        for axis in (axis for hint in hints for shape in shapes_in(hint) for axis in shape.axes):
            if isinstance(axis, Named):
                names[axis.name] = None
            elif isinstance(axis, Symbolic):
                names.update(dict.fromkeys(axis_names(axis.expression)))
        if not names:
            return
        tables = self._temporary(f"{instance}.__dict__.get({KEY!r})")
        with self._branch(f"if {tables} is not None:"):
            table = self._temporary(f"{tables}.get({self.contract.owner!r}) or {tables}['']")
            for name in names:
                self._optional[name] = None
                self._emit(f"{self._variable(name)} = {table}.get({name!r})")

    def _dim(self, name: str, hint: Hint) -> None:
        is_wrong = f"{self.name(type)}({name}) is not {self.name(int)} or {name} < 0"
        if isinstance(hint, DimHint):
            self._refuse_if(is_wrong)
            self._emit(f"{self._variable(name)} = {name}")
            self._bound.add(name)
            return
        if not (isinstance(hint, UnionHint) and _admits_none(hint)):
            raise NotStraight
        self._optional[name] = None
        with self._branch(f"if {name} is not None:"):
            self._refuse_if(is_wrong)
            self._emit(f"{self._variable(name)} = {name}")

    def _parameter(self, name: str, hint: Hint, default: object) -> None:
        if isinstance(hint, ClassHint) and default is not NO_DEFAULT:
            is_not = self._is_not(name, hint.classes)
            self._refuse_if(f"{is_not} and {name} is not {self.name(default)}")
        else:
            self._value(hint, name)

    def _is_not(self, value: str, classes: type | tuple[type, ...]) -> str:
        if isinstance(classes, tuple) and len(classes) == 1:
            classes = classes[0]
        return f"not {self.name(isinstance)}({value}, {self.name(classes)})"

    def _value(self, hint: Hint, value: str) -> None:
        if isinstance(hint, TensorHint):
            self._tensor(hint, value)
        elif isinstance(hint, ClassHint):
            self._refuse_if(self._is_not(value, hint.classes))
        elif isinstance(hint, BeartypeHint):
            self._refuse_if(f"not {self.name(beartype_accepts)}({self.name(hint)}, {value})")
        elif isinstance(hint, UnionHint):
            self._union(hint, value)
        elif isinstance(hint, TupleHint):
            length = f"{self.name(len)}({value}) != {len(hint.items)}"
            self._refuse_if(f"{self._is_not(value, tuple)} or {length}")
            for index, item in enumerate(hint.items):
                self._value(item, self._temporary(f"{value}[{index}]"))
        elif isinstance(hint, EachHint):
            self._refuse_if(self._is_not(value, _concrete(hint.container, (list, tuple))))
            element = self._temporary()
            with self._branch(f"for {element} in {value}:"):
                self._value(hint.item, element)
        elif isinstance(hint, MappingHint):
            self._refuse_if(self._is_not(value, _concrete(hint.container, (dict,))))
            key, element = self._temporary(), self._temporary()
            with self._branch(f"for {key}, {element} in {value}.items():"):
                self._value(hint.key, key)
                self._value(hint.value, element)
        elif isinstance(hint, RecordHint):
            self._record(hint, value)
        elif not isinstance(hint, Unchecked):
            raise NotStraight

    def _union(self, hint: UnionHint, value: str) -> None:
        """Only `X | None`, `X | int` and the like, where the value's class tells which it is."""
        scalars = [
            alternative
            for alternative in hint.alternatives
            if isinstance(alternative, ClassHint) and is_scalar(alternative)
        ]
        others = [alternative for alternative in hint.alternatives if alternative not in scalars]
        if len(others) != 1:
            raise NotStraight
        classes = tuple(cls for scalar in scalars for cls in scalar.classes)
        is_other = f"{value} is not None" if classes == (type(None),) else None
        with self._branch(f"if {is_other or self._is_not(value, classes)}:"):
            self._value(others[0], value)

    def _record(self, hint: RecordHint, value: str) -> None:
        axes = [axis for shape in shapes_in(hint) for axis in shape.axes]
        has_braces = any(isinstance(a, Symbolic) and argument_names(a.expression) for a in axes)
        if hint.keyed or has_braces or hint.cls in self.contract.private_records:
            raise NotStraight
        self._refuse_if(self._is_not(value, hint.cls))
        for field in hint.fields:
            item = self._temporary(f"{value}.{field.name}")
            with self._branch(f"if {item} is not {self.name(field.default)}:"):
                self._value(field.hint, item)

    def _tensor(self, hint: TensorHint, value: str) -> None:
        expected = hint.tensor_type
        wrong = [self._is_not(value, hint.array_type)]
        if hint.dtypes is not None:
            wrong.append(f"{value}.dtype not in {self.name(hint.dtypes)}")
        if expected.device is not None:
            kind, index = expected.device.kind, expected.device.index
            has_flag = kind in ("cpu", "cuda")  # much quicker than `device.type`
            wrong.append(
                f"not {value}.is_{kind}" if has_flag else f"{value}.device.type != {kind!r}"
            )
            if index is not None:
                wrong.append(f"({value}.device.index or 0) != {index}")
        if expected.grad is not None:
            wrong.append(f"{'not ' * expected.grad.required}{value}.requires_grad")
        if expected.layout is not None:
            wrong.append(f"{value}.layout != {self.name(getattr(torch, expected.layout.name))}")
        self._refuse_if(" or ".join(wrong))
        self._shape(expected.shape, value)
        if expected.dtype_var is not None:
            self._agree(f"dtype {expected.dtype_var.name}", f"{value}.dtype", is_size=False)
        if expected.device_var is not None:
            self._agree(f"device {expected.device_var.name}", f"{value}.device", is_size=False)

    def _shape(self, shape: Shape, value: str) -> None:
        variadic = shape.variadic
        if variadic is not None and variadic.broadcast:
            raise NotStraight
        if shape.text == "...":
            return
        before = [self._temporary() for _ in shape.before]
        after = [self._temporary() for _ in shape.after]
        middle = self._temporary()
        targets = [*before, *([f"*{middle}"] if variadic else []), *after]
        if self.traced:  # Dynamo cannot catch a failed unpacking
            relation = "<" if variadic else "!="
            self._refuse_if(f"{value}.dim() {relation} {len(shape.positions)}")
        self._emit(f"[{', '.join(targets)}] = {value}.shape")
        for axis, size in zip([*shape.before, *shape.after], [*before, *after], strict=True):
            self._axis(axis, size)
        if variadic is not None and variadic.name is not None:
            self._agree(f"*{variadic.name}", middle, is_size=False)

    def _axis(self, axis: Single, size: str) -> None:
        if isinstance(axis, Anonymous):
            return
        if axis.broadcast:
            with self._branch(f"if {self._differ(size, '1')}:"):
                self._compare(axis, size)
        else:
            self._compare(axis, size)

    def _compare(self, axis: Fixed | Named | Symbolic, size: str) -> None:
        if isinstance(axis, Named):
            self._agree(axis.name, size)
        elif isinstance(axis, Fixed):
            self._refuse_if(self._differ(size, str(axis.size)))
        else:
            known = self.contract.signature.parameters
            if any(name not in known for name in argument_names(axis.expression)):
                raise NotStraight
            for name in axis_names(axis.expression):
                if name not in self.variables:
                    raise NotStraight
                if name not in self._bound:
                    self._refuse_if(f"{self.variables[name]} is None")
            source = expression_source(axis.expression, self.variables, self.name)
            self._refuse_if(self._differ(size, source))


def _admits_none(hint: UnionHint) -> bool:
    return any(isinstance(a, ClassHint) and type(None) in a.classes for a in hint.alternatives)


def _concrete(container: type, candidates: tuple[type, ...]) -> tuple[type, ...]:
    """The classes that are surely of this kind of container, and safe to walk."""
    if issubclass(container, candidates):
        return (container,)
    if found := tuple(cls for cls in candidates if issubclass(cls, container)):
        return found
    raise NotStraight
