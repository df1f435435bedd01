"""Turn a Python annotation into a tree of hints."""

import collections.abc as abc
import dataclasses
import re
import types
import typing
from collections import ChainMap, OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ForwardRef, TypeVar, get_args, get_origin

import torch

from shapesafe.runtime.arrays import array_hint, is_array_annotation, is_tensor_class
from shapesafe.runtime.hints import (
    NO_DEFAULT,
    ClassHint,
    DimHint,
    EachHint,
    Field,
    Hint,
    MappingHint,
    RecordHint,
    RecursiveHint,
    TupleHint,
    Unchecked,
    UnionHint,
    has_tensor_type,
    walk,
)
from shapesafe.runtime.plain import beartype_hint, class_hint
from shapesafe.runtime.scopes import Scope, Unresolved, annotations_of, module_scope
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.markers import BindsAxis, Marker

_UNIONS = (typing.Union, types.UnionType)
_MAPPINGS = (dict, OrderedDict, defaultdict, ChainMap, abc.Mapping, abc.MutableMapping)
_COLLECTIONS = (
    *(list, set, frozenset, deque, abc.Sequence, abc.MutableSequence, abc.Set, abc.Collection),
    *(abc.Iterable, abc.Iterator, abc.Generator, abc.ValuesView),
    *(abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator),
)
# By name, as typing_extensions has its own of each.
_QUALIFIERS = {"Final", "ClassVar", "Required", "NotRequired", "ReadOnly"}
_NOT_CHECKABLE = {
    *("Any", "Self", "NoReturn", "Never", "TypeGuard", "TypeIs", "TypeForm", "Unpack", "Final"),
    *("IO", "TextIO", "BinaryIO"),
}


@dataclass(frozen=True)
class Reader:
    """Reads annotations in one scope. A part that cannot be read is left unchecked."""

    scope: Scope
    skip: Callable[[str], None]
    """Told why, for each such part."""
    lenient: bool = False
    """Whether a malformed tensor type is skipped too, rather than an `AnnotationError`."""
    variables: dict[Any, Hint] = field(default_factory=dict)
    unfinished: dict[Any, RecursiveHint] = field(default_factory=dict)

    def read(self, annotation: Any, markers: Sequence[Marker] = ()) -> Hint:
        try:
            return self._read(annotation, markers)
        except AnnotationError as error:
            if not self.lenient:
                raise
            self.skip(str(error))
        except Exception as error:  # evaluating a hint can raise anything
            self.skip(f"{spell(annotation)} cannot be read ({type(error).__name__}: {error}).")
        return Unchecked(spell(annotation))

    def _read(self, annotation: Any, markers: Sequence[Marker]) -> Hint:
        origin, args = get_origin(annotation), get_args(annotation)
        named = annotation if origin is None else origin
        if isinstance(annotation, str | ForwardRef):
            text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
            return self._once(text, text, lambda: self.read(self._resolve(text), markers))
        if isinstance(annotation, Unresolved):
            self.skip(f"the name {annotation.__name__!r} is not defined at run time.")
            return Unchecked(annotation.__name__)
        if origin is Annotated:
            return self._annotated(annotation, markers)
        if is_array_annotation(annotation) or (markers and is_tensor_class(annotation)):
            array_type = getattr(annotation, "array_type", annotation)
            if array_type is types.NoneType or isinstance(array_type, Unresolved):
                return self.read(array_type)
            return array_hint(annotation, markers)
        if origin in _UNIONS:
            return _union([self.read(arg, markers) for arg in args])
        if isinstance(annotation, TypeVar):
            return self._variable(annotation, markers)
        if type(named).__name__ == "TypeAliasType":
            inner = self._within(named, args)
            value = named.__value__
            return self._once(named, named.__name__, lambda: inner.read(value, markers))
        if isinstance(annotation, typing.NewType):
            return self.read(annotation.__supertype__, markers)
        if isinstance(annotation, dataclasses.InitVar):
            return self.read(annotation.type, markers)
        if args and special_name(origin) in _QUALIFIERS:
            return self.read(args[0], markers)
        if annotation is None:
            return ClassHint((types.NoneType,), "None")
        if _is_not_checkable(named):
            return Unchecked(spell(annotation))
        if isinstance(named, type):
            return self._class(annotation, named, args)
        if special_name(named) or type(named).__module__ == "typing":
            return beartype_hint(annotation, spell(annotation))
        self.skip(f"{spell(annotation)} is not a type.")
        return Unchecked(spell(annotation))

    def _resolve(self, text: str) -> Any:
        try:
            return self.scope.resolve(text)
        except ValueError as error:  # how jaxtyping refuses a shape
            raise AnnotationError(str(error)) from None

    def _once(self, key: Any, text: str, read: Callable[[], Hint]) -> Hint:
        """Read something that may refer to itself."""
        if key in self.unfinished:
            return self.unfinished[key]
        reference = self.unfinished[key] = RecursiveHint(text)
        try:
            hint = read()
        finally:
            del self.unfinished[key]
        if hint is reference:
            return Unchecked(text)
        reference.target = hint
        return hint

    def _within(self, generic: Any, args: tuple[Any, ...]) -> "Reader":
        """The reader for the inside of a class or an alias that is given these type arguments."""
        parameters = getattr(generic, "__parameters__", ())
        variables = {p: self.read(arg) for p, arg in zip(parameters, args, strict=False)}
        scope = module_scope(generic)
        if scope.globals is self.scope.globals:
            scope = replace(scope, locals={**self.scope.locals, **scope.locals})
        return replace(self, scope=scope, variables=variables)

    def _annotated(self, annotation: Any, markers: Sequence[Marker]) -> Hint:
        inner, *metadata = get_args(annotation)
        if any(isinstance(item, BindsAxis) for item in metadata):
            return DimHint()
        for item in metadata:
            if isinstance(item, type) and issubclass(item, Marker):
                raise AnnotationError(f"the marker {item.__name__} takes an argument. Call it.")
        own = [item for item in metadata if isinstance(item, Marker)]
        hint = self.read(inner, [*markers, *own])
        if own and not has_tensor_type(hint) and not isinstance(hint, Unchecked):
            raise AnnotationError(
                f"the marker {own[0]!r} is for tensors, not for {hint.text}. "
                "Put it on the tensor's own annotation."
            )
        has_validator = any(type(item).__module__.startswith("beartype") for item in metadata)
        if has_validator and _is_plain(annotation, [hint]):
            return beartype_hint(annotation, spell(annotation))
        return hint

    def _variable(self, variable: TypeVar, markers: Sequence[Marker]) -> Hint:
        if variable in self.variables:
            return self.variables[variable]
        limits = [variable.__bound__] if variable.__bound__ else variable.__constraints__
        if not limits:
            return Unchecked(variable.__name__)
        inner = self._within(variable, ())
        return self._once(
            variable, variable.__name__, lambda: _union([inner.read(b, markers) for b in limits])
        )

    def _class(self, annotation: Any, cls: type, args: tuple[Any, ...]) -> Hint:
        text = spell(annotation)
        if is_record(cls):
            return self._once((cls, text), text, lambda: self._record(cls, args, text))
        if any(_is_unpacked(arg) for arg in args):
            if any(map(is_array_annotation, args)):
                self.skip(f"{text} has an unpacked part. Use a fixed length, or tuple[T, ...].")
            return class_hint(cls, text)
        if not args:
            return class_hint(cls, text)
        hint: Hint
        if cls is tuple and args[-1] is not Ellipsis:
            parts = [self.read(arg) for arg in args]
            hint = TupleHint(tuple(parts), f"tuple[{', '.join(p.text for p in parts)}]")
        elif cls is tuple or cls in _COLLECTIONS:
            parts = [self.read(args[0])]
            more = ", ..." if cls is tuple else ""
            hint = EachHint(cls, parts[0], f"{cls.__name__}[{parts[0].text}{more}]")
            if cls is abc.Generator and len(args) == 3:
                parts.append(self.read(args[2]))
                hint = replace(hint, returned=parts[1])
        elif cls in _MAPPINGS and len(args) == 2:
            key, value = parts = [self.read(arg) for arg in args]
            hint = MappingHint(cls, key, value, f"{cls.__name__}[{key.text}, {value.text}]")
        elif cls is type and _is_plain(annotation, [self.read(args[0])]):
            return beartype_hint(annotation, text)
        else:
            return class_hint(cls, text)
        if all(isinstance(part, Unchecked) for part in parts) and not isinstance(hint, TupleHint):
            return class_hint(cls, hint.text)
        is_stream = cls is abc.Iterable or issubclass(cls, abc.Iterator | abc.AsyncIterable)
        if _is_plain(annotation, parts) and not is_stream:
            return beartype_hint(annotation, text)
        return hint

    def _record(self, cls: type, args: tuple[Any, ...], text: str) -> Hint:
        keyed = issubclass(cls, dict) and not dataclasses.is_dataclass(cls)
        # Only tensor types matter here: the other fields are the business of the class itself.
        quiet = replace(self, skip=lambda reason: None)
        fields = tuple(
            field
            for field in quiet.fields_of(cls, args)
            if has_tensor_type(field.hint)
            or any(isinstance(part, RecursiveHint) for part in walk(field.hint))
        )
        if not any(has_tensor_type(field.hint) for field in fields):
            return class_hint(dict if keyed else cls, text)
        return RecordHint(
            cls, fields, keyed, text, any(has_tensor_type(self.read(a)) for a in args)
        )

    def fields_of(self, cls: type, args: tuple[Any, ...] = ()) -> list[Field]:
        """The fields of a record, each read in the scope of the class that declares it."""
        defaults = dict(getattr(cls, "_field_defaults", {}))
        for name, declared in getattr(cls, "__dataclass_fields__", {}).items():
            defaults[name] = declared.default
        optional = getattr(cls, "__optional_keys__", ())
        fields: dict[str, Field] = {}
        given = {get_origin(b): get_args(b) for b in getattr(cls, "__orig_bases__", ())}
        own = self._within(cls, args)
        for base in reversed(cls.__mro__):
            if not is_record(base):
                continue
            reader = own if base is cls else own._within(base, given.get(base, ()))
            for name, annotation in annotations_of(base).items():
                # With string annotations, Python itself overlooks `NotRequired`.
                required = name not in optional and "NotRequired[" not in repr(annotation)
                default = defaults.get(name, NO_DEFAULT)
                fields[name] = Field(name, reader.read(annotation), default, required)
        return list(fields.values())


def is_record(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return dataclasses.is_dataclass(cls) or is_named_tuple or hasattr(cls, "__required_keys__")


def special_name(annotation: object) -> str:
    """The name of a construct from `typing`, else the empty string."""
    if getattr(annotation, "__module__", None) not in ("typing", "typing_extensions"):
        return ""
    return str(getattr(annotation, "__name__", ""))


def spell(annotation: object) -> str:
    if isinstance(annotation, str):
        return annotation
    if isinstance(annotation, type):
        return "None" if annotation is types.NoneType else annotation.__name__
    return re.sub(r"\b(?:[a-z_]\w*\.|<locals>\.)+(?=[A-Za-z_])", "", repr(annotation))


def _is_not_checkable(annotation: object) -> bool:
    return (
        annotation is object
        or annotation is Ellipsis
        or annotation is dataclasses.KW_ONLY
        or special_name(annotation) in _NOT_CHECKABLE
        or isinstance(annotation, typing.ParamSpec | typing.TypeVarTuple | list | tuple)
    )


def _is_unpacked(annotation: object) -> bool:
    starred = getattr(annotation, "__unpacked__", False)
    return bool(starred) or special_name(get_origin(annotation)) == "Unpack"


def _is_plain(annotation: object, parts: Sequence[Hint]) -> bool:
    """Whether beartype can take the whole annotation: no tensors, and no names left to resolve."""
    for part in (inner for outer in parts for inner in walk(outer)):
        is_unread = isinstance(part, Unchecked) and part.text not in ("Any", "object")
        if has_tensor_type(part) or is_unread or isinstance(part, RecursiveHint):
            return False
        is_bare_tensor = isinstance(part, ClassHint) and torch.Tensor in part.classes
        if is_bare_tensor and get_origin(annotation) is not Annotated:
            return False
    return not _has_reference(annotation)


def _has_reference(annotation: object) -> bool:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is typing.Literal:
        return False
    if isinstance(annotation, TypeVar):
        return True  # its meaning may come from an enclosing generic
    inner = args[:1] if origin is Annotated else args
    return isinstance(annotation, str | ForwardRef) or any(map(_has_reference, inner))


def _union(alternatives: list[Hint]) -> Hint:
    if len(alternatives) == 1:
        return alternatives[0]
    text = " | ".join(hint.text for hint in alternatives)
    classes = [hint for hint in alternatives if isinstance(hint, ClassHint)]
    if len(classes) == len(alternatives):
        return ClassHint(tuple(cls for hint in classes for cls in hint.classes), text)
    return UnionHint(tuple(alternatives), text)
