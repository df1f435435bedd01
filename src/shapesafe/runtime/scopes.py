"""Resolve string annotations, also names that are local or imported only for type checkers."""

import ast
import builtins
import importlib
import importlib.util
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

_WORD = re.compile(r"\w+")
_ALWAYS_IMPORTED = {"torch", "jaxtyping", "shapesafe", "numpy", "typing_extensions"}


class Unresolved(type):
    """Stands for a missing name, so that the rest of its annotation is still checked."""

    def __getattr__(cls, name: str) -> "Unresolved":
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, item: object) -> "Unresolved":
        return cls


@dataclass(frozen=True)
class Scope:
    """Where the names in an annotation live."""

    globals: dict[str, Any]
    locals: Mapping[str, Any] = field(default_factory=dict)
    members: Mapping[str, Any] = field(default_factory=dict)
    """The class body. It comes last, for a method named `list` does not mean the type."""

    def resolve(self, text: str) -> Any:
        # This is Python source, as for `typing.get_type_hints`; the shapes in it stay strings.
        return eval(f"({text})", {"__builtins__": {}}, _Names(self))


class _Names(dict[str, Any]):
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def __missing__(self, name: str) -> Any:
        scope = self.scope
        for names in (scope.locals, scope.globals, vars(builtins), scope.members):
            if name in names:
                return names[name]
        self[name] = Unresolved(name, (), {})  # also ends an alias that refers to itself
        for statement in _typing_only(scope.globals.get("__file__") or "").get(name, ()):
            try:
                self[name] = self._bound_by(statement, name)
                break
            except Exception:  # importing runs foreign code, which may raise anything
                continue
        return self[name]

    def _bound_by(self, statement: ast.stmt, name: str) -> Any:
        package = self.scope.globals.get("__package__") or ""
        if isinstance(statement, ast.Import):
            alias = next(alias for alias in statement.names if _bound_name(alias) == name)
            module = _import(alias.name, package)
            return module if alias.asname else sys.modules[name]
        if isinstance(statement, ast.ImportFrom):
            alias = next(alias for alias in statement.names if _bound_name(alias) == name)
            relative = "." * statement.level + (statement.module or "")
            home = importlib.util.resolve_name(relative, package)
            if hasattr(module := _import(home, package), alias.name):
                return getattr(module, alias.name)
            return _import(f"{home}.{alias.name}", package)
        value = ast.Expression(statement.value)  # type: ignore[attr-defined]
        return eval(compile(value, "<alias>", "eval"), {"__builtins__": {}}, self)


def _import(name: str, package: str) -> Any:
    """Import a module, unless it is of an installed library that the program does without."""
    top = name.partition(".")[0]
    if top not in {*_ALWAYS_IMPORTED, package.partition(".")[0]} and top not in sys.modules:
        spec = importlib.util.find_spec(top)
        if spec is None or {"site-packages", "dist-packages"} & {*Path(spec.origin or "").parts}:
            raise ImportError(name)
    return importlib.import_module(name)


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _typing_only(file: str) -> dict[str, list[ast.stmt]]:
    linecache.checkcache(file)
    return _typing_only_in("".join(linecache.getlines(file)))


@lru_cache(maxsize=64)
def _typing_only_in(source: str) -> dict[str, list[ast.stmt]]:
    """The imports and aliases under `if TYPE_CHECKING:`, by the name that they bind."""
    found: dict[str, list[ast.stmt]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return found
    for block in ast.walk(tree):
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for node in (node for statement in block.body for node in ast.walk(statement)):
                if isinstance(node, ast.stmt):
                    for name in _names_bound(node):
                        found.setdefault(name, []).append(node)
    return found


def _names_bound(statement: ast.stmt) -> Iterator[str]:
    match statement:
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            yield from map(_bound_name, aliases)
        case ast.Assign(targets=[ast.Name(id=name)]):
            yield name
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr()):
            yield name


def module_scope(owner: Any) -> Scope:
    """The scope of a class's or an alias's own annotations."""
    module = sys.modules.get(owner.__module__)
    members = {owner.__name__: owner, **getattr(owner, "__dict__", {})}
    return Scope(vars(module) if module else {}, type_parameters(owner), members)


def type_parameters(owner: object) -> dict[str, Any]:
    return {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}


def annotations_of(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """From Python 3.14, a plain `inspect.signature` fails on a name that only mypy imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def scope_at_definition(function: Any, frame: FrameType | None) -> Scope:
    """The scope of a function that is being decorated, with `frame` as the decorator's caller.

    Enclosing functions will have returned by the first call, so their names are kept now:
    only those that the annotations mention, lest a tensor be kept alive.
    """
    names = getattr(function, "__globals__", {})
    qualname = getattr(function, "__qualname__", "")
    local, members = type_parameters(function), dict[str, Any]()
    if "." not in qualname:
        return Scope(names, local)
    texts = (
        a if isinstance(a, str) else _forward_text(a) for a in annotations_of(function).values()
    )
    words = set(_WORD.findall(" ".join(texts)))
    while words and frame is not None and frame.f_code.co_name != "<module>":
        if frame.f_globals is names and qualname.startswith(f"{frame.f_code.co_qualname}."):
            into = local if frame.f_code.co_flags & inspect.CO_OPTIMIZED else members
            visible = frame.f_locals
            into.update({w: visible[w] for w in words if w in visible and w not in into})
        frame = frame.f_back
    # A local class cannot be found by name from its own methods.
    members.update({part: Any for part in qualname.split(".")[:-1] if part not in members})
    return Scope(names, local, members)


def _forward_text(annotation: object) -> str:
    text = repr(annotation) if hasattr(annotation, "__args__") else ""
    return text if "'" in text else getattr(annotation, "__forward_arg__", "")
