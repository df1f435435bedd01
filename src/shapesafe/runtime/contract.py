"""A function's annotations, read once, and the check of a call against them."""

import inspect
import os
import sys
import traceback
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from shapesafe.runtime.bindings import Bindings, Mismatch
from shapesafe.runtime.blame import Place, explain, explain_briefly
from shapesafe.runtime.dims import ORIGIN, bind_dims, dims_of
from shapesafe.runtime.errors import AnnotationWarning
from shapesafe.runtime.hints import (
    BeartypeHint,
    ClassHint,
    EachHint,
    Field,
    Hint,
    MappingHint,
    RecordHint,
    Unchecked,
    UnionHint,
    has_tensor_type,
    repeated_records,
)
from shapesafe.runtime.matching import is_dim, is_size, match
from shapesafe.runtime.plain import is_scalar
from shapesafe.runtime.reading import Reader, is_record, special_name
from shapesafe.runtime.scopes import Scope, module_scope, scope_at_definition, signature_of
from shapesafe.runtime.tensor_parts import tensor_parts
from shapesafe.spec.errors import AnnotationError
from shapesafe.torch_compat.tracing import surely

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_warned: set[tuple[Place, str]] = set()


@dataclass(frozen=True)
class Contract:
    place: Place
    signature: inspect.Signature
    parameters: tuple[Field, ...]
    """One for each of the signature's. The hint of `*args` or `**kwargs` is that of the whole."""
    result: Hint
    instance: str | None
    """The name of a method's `self`."""
    owner: str
    """The name of a method's class, for `dims`."""
    dim_paths: tuple[tuple[str, ...], ...]
    """Where the `Dim`s are: an argument's name, then attribute names."""
    private_records: frozenset[type]
    lenient: bool
    builds_record: bool

    @property
    def is_constructor(self) -> bool:
        return self.instance is not None and self.place.name.endswith(".__init__")

    def for_tracing(self) -> "Contract":
        """Without numbers and strings: Dynamo compiles again for each value that it looks at."""
        kept = tuple(
            parameter
            for parameter in self.parameters
            if not isinstance(parameter.hint, Unchecked | BeartypeHint)
            and not (isinstance(parameter.hint, ClassHint) and is_scalar(parameter.hint))
        )
        return replace(self, parameters=kept)

    def check_arguments(self, arguments: Mapping[str, Any], tensors_only: bool = False) -> Bindings:
        """Check a call's arguments, given by parameter name, or raise `TensorTypeError`."""
        bindings, mismatch = self.match_arguments(arguments, tensors_only)
        self._refuse(mismatch, bindings)
        if self.is_constructor and self.dim_paths:
            self._bind_instance(arguments)
        return bindings

    def match_arguments(
        self, arguments: Mapping[str, Any], tensors_only: bool = False
    ) -> tuple[Bindings, Mismatch | None]:
        skip = self._skip_axis if self.lenient else None
        bindings = Bindings(arguments, self.private_records, tensors_only, skip)
        if self.instance is not None and self.instance in arguments and not self.is_constructor:
            for name, size in dims_of(arguments[self.instance], self.owner).items():
                bindings.bind(name, size, ORIGIN)
        for name, (size, origin) in self._dim_arguments(arguments).items():
            bindings.bind(name, size, f"the Dim {origin}")
        # Dims first: if one is wrong, that is the cause.
        for parameter in sorted(self.parameters, key=lambda parameter: not is_dim(parameter.hint)):
            value = arguments.get(parameter.name, parameter.default)
            if value is not parameter.default:
                mismatch = self._match(parameter.hint, value, parameter.name, bindings)
                if mismatch is not None:
                    return bindings, mismatch
        return bindings, None

    def check_result(self, value: Any, bindings: Bindings) -> Any:
        """Check what the call returned, and give it back."""
        if value is not NotImplemented:
            self.check_outcome(self.result, value, "result", bindings)
        return value

    def check_outcome(self, hint: Hint, value: Any, path: str, bindings: Bindings) -> None:
        bindings.in_result = True
        self._refuse(self._match(hint, value, path, bindings), bindings)

    def _match(self, hint: Hint, value: Any, path: str, bindings: Bindings) -> Mismatch | None:
        try:
            return match(hint, value, path, bindings)
        except AnnotationError as error:
            raise AnnotationError(f"{self.place}, annotation of {path}: {error}") from None

    def _refuse(self, mismatch: Mismatch | None, bindings: Bindings) -> None:
        if mismatch is None:
            return
        if is_dynamo_compiling():
            raise explain_briefly(mismatch, self.place.short_name)
        # The older tracers put stand-ins where tensors and sizes would be.
        if isinstance(mismatch.value, torch.fx.Proxy) or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            return
        if self.builds_record and _is_called_by_torch():
            return
        hidden = (self.instance, "self", "_cls")
        shown = {name: value for name, value in bindings.arguments.items() if name not in hidden}
        raise explain(mismatch, self.place, shown)

    def _dim_arguments(self, arguments: Mapping[str, Any]) -> dict[str, tuple[Any, str]]:
        """Each `Dim`'s size and path. The shallowest wins; a tie of unequal sizes binds nothing."""
        found: dict[str, list[tuple[Any, tuple[str, ...]]]] = {}
        for path in self.dim_paths:
            value: Any = arguments.get(path[0])
            for name in path[1:]:
                value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
            if is_size(value) and not surely(value < 0):
                found.setdefault(path[-1], []).append((value, path))
        return {
            name: (claims[0][0], ".".join(claims[0][1]))
            for name, claims in found.items()
            if all(s == claims[0][0] for s, p in claims[1:] if len(p) == len(claims[0][1]))
        }

    def _bind_instance(self, arguments: Mapping[str, Any]) -> None:
        instance = arguments[self.instance or ""]
        if hasattr(instance, "__dict__"):
            sizes = {name: int(size) for name, (size, _) in self._dim_arguments(arguments).items()}
            bind_dims(instance, self.owner, sizes)

    def _skip_axis(self, reason: str) -> None:
        if not is_dynamo_compiling():
            _warn_once(self.place, "an axis", reason)


class LazyContract:
    """A contract that is read when first wanted, by when the names in its annotations exist."""

    def __init__(self, read: Callable[[], Contract]) -> None:
        self._read = read
        self._contract: Contract | None = None

    def __call__(self) -> Contract:
        self._contract = self._contract or self._read()
        return self._contract

    def __getstate__(self) -> dict[str, Contract]:
        """For cloudpickle, which copies a script's functions. `read` holds all its globals."""
        return {"_contract": self()}


def contract_of(
    function: Callable[..., Any],
    scope: Scope | None = None,
    cls: type | None = None,
    lenient: bool = False,
    warn: bool = True,
    tensors_only: bool = False,
) -> Contract:
    """Read the annotations of a function; of `cls`'s fields if it is a generated constructor.

    A hint that cannot be resolved is left unchecked, with a warning if `warn`. A malformed
    tensor type is an `AnnotationError`, or if `lenient` is treated the same way. With
    `tensors_only`, what is not about a tensor is left unchecked.
    """
    function = getattr(function, "__func__", function)
    inner = inspect.unwrap(function)
    signature = signature_of(function)
    place = Place.of(inner)
    names = scope or scope_at_definition(inner, None)

    def reader(what: str) -> Reader:
        skip = partial(_warn_once, place, what) if warn else lambda reason: None
        return Reader(names, skip, lenient)

    def read(what: str, annotation: Any) -> Hint:
        try:
            return Unchecked() if annotation is signature.empty else reader(what).read(annotation)
        except AnnotationError as error:
            raise AnnotationError(f"{place}, annotation of {what}: {error}") from None

    fields: dict[str, Hint] = {}
    if cls is not None and is_record(cls) and is_generated(inner):
        place, names = (
            Place.of(cls, inner.__name__),
            replace(module_scope(cls), locals=names.locals),
        )
        fields = {field.name: field.hint for field in reader("a field").fields_of(cls)}
    parameters = []
    for name, parameter in signature.parameters.items():
        hint = fields[name] if name in fields else _read_parameter(parameter, read)
        if inner.__name__ in ("__eq__", "__ne__") and not has_tensor_type(hint):
            hint = Unchecked()  # Python compares with anything, as in `x in items`
        if tensors_only:
            hint = tensor_parts(hint)
        parameters.append(Field(name, hint, parameter.default))
    # A decorator such as `contextmanager` returns something else than the annotation says.
    is_result_kept = stream_kind(function) == stream_kind(inner)
    result = read("the result", signature.return_annotation) if is_result_kept else Unchecked()
    if tensors_only:
        result = tensor_parts(result)

    private = repeated_records([*(parameter.hint for parameter in parameters), result])
    paths = [path for p in parameters for path in _dim_paths(p.hint, (p.name,), private)]
    owner = place.name.rpartition(".")[0]
    instance = _instance_name(signature, inner, cls or names.globals.get(owner))
    record = _plain_record(cls or names.globals.get(owner))
    if record is not None and instance is not None and not fields:
        own = Reader(names, lambda reason: None, lenient=True).read(record)
        paths += _dim_paths(own, (instance,), frozenset())
    return Contract(
        place,
        signature,
        tuple(parameters),
        result,
        instance=None if record is not None and fields else instance,
        owner=f"{(cls or inner).__module__}.{owner}",
        dim_paths=tuple(sorted(paths, key=len)),
        private_records=private,
        lenient=lenient,
        builds_record=bool(fields),
    )


def _plain_record(cls: object) -> type | None:
    """A record's methods read its `Dim` fields afresh, so that `vars(config)` gains no key."""
    if isinstance(cls, type) and is_record(cls) and not issubclass(cls, torch.nn.Module):
        return cls
    return None


def is_generated(function: object) -> bool:
    """Whether `dataclass` or `NamedTuple` wrote this function."""
    code = getattr(function, "__code__", None)
    names = ("__init__", "__new__", "<lambda>")
    return code is not None and code.co_filename == "<string>" and code.co_name in names


def stream_kind(function: object) -> tuple[bool, ...]:
    """Whether it is a generator, a coroutine or an async generator function."""
    tests = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    return tuple(test(function) for test in tests)


def _read_parameter(parameter: inspect.Parameter, read: Callable[[str, Any], Hint]) -> Hint:
    annotation = parameter.annotation
    if parameter.kind is parameter.VAR_KEYWORD:
        if isinstance(annotation, str) and "Unpack[" in annotation:
            return read(parameter.name, annotation.partition("Unpack[")[2].removesuffix("]"))
        if special_name(typing.get_origin(annotation)) == "Unpack":
            return read(parameter.name, typing.get_args(annotation)[0])
    if str(annotation).startswith("*"):
        return Unchecked()
    hint = read(parameter.name, annotation)
    if isinstance(hint, Unchecked):
        return hint
    if parameter.kind is parameter.VAR_POSITIONAL:
        return EachHint(tuple, hint, hint.text)
    if parameter.kind is parameter.VAR_KEYWORD:
        return MappingHint(dict, Unchecked(), hint, hint.text)
    return hint


def _instance_name(signature: inspect.Signature, function: Any, cls: object) -> str | None:
    first = next(iter(signature.parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return None
    if first.name == "self" or function.__name__ == "__init__":
        return first.name
    path = function.__qualname__.split(".")
    if len(path) < 2 or path[-2] == "<locals>" or function.__name__ in ("__new__", "<lambda>"):
        return None
    if isinstance(cls, type) and function.__name__ in vars(cls):
        is_method = not isinstance(vars(cls)[function.__name__], staticmethod | classmethod)
    else:  # the class is out of reach, and a static method would annotate its argument
        is_method = first.annotation is first.empty and first.name != "cls"
    return first.name if is_method else None


def _is_called_by_torch() -> bool:
    """Collating and `vmap` rebuild a record with other contents than its fields describe."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next((f for f in files if not f.startswith(("<shapesafe", _OWN_FOLDER))), "")
    return caller.startswith(_TORCH_FOLDER)


def _dim_paths(
    hint: Hint, path: tuple[str, ...], private: frozenset[type]
) -> Iterator[tuple[str, ...]]:
    if is_dim(hint):
        yield path
    for part in hint.alternatives if isinstance(hint, UnionHint) else (hint,):
        if isinstance(part, RecordHint) and part.cls not in private:
            for field in part.fields:
                yield from _dim_paths(field.hint, (*path, field.name), private)


def _warn_once(place: Place, what: str, reason: str) -> None:
    if (place, reason) not in _warned:
        _warned.add((place, reason))
        message = f"{place.name}: the annotation of {what} is not fully checked: {reason}"
        warnings.warn_explicit(message, AnnotationWarning, place.file, place.line)
