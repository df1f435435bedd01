"""How a file can spell an annotation, and the imports that it lacks for that."""

import ast
from collections.abc import Collection, Iterable, Sequence
from typing import Final

from shapesafe.spec.dtypes import DTYPE_CLASSES

# Not Float32 or Int64, so that an annotation still holds under autocast or after `.half()`.
_WIDEST_USEFUL: Final = ("Float", "Int", "UInt", "Bool", "Complex", "Integer", "Real", "Num")
_SOURCES: Final = {"jaxtyping": ("jaxtyping", "shapesafe"), "torch": ("torch",)}
_DEFINITIONS: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def dtype_class(dtypes: Collection[str]) -> str:
    """The name of the class that has all of these dtypes, such as `Float`."""
    fitting = (name for name in _WIDEST_USEFUL if all(map(DTYPE_CLASSES[name].admits, dtypes)))
    return next(fitting, "Shaped")


class Spelling:
    """Spells annotations for one file, with its own imports where it has them."""

    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        head = _before_definitions(tree)
        imports = [node for node in head if isinstance(node, ast.Import | ast.ImportFrom)]
        has_docstring = ast.get_docstring(tree) is not None
        self.position = head.index(imports[-1]) + 1 if imports else int(has_docstring)
        """The index of the top-level statement before which new imports go."""
        self._imported = dict(_imported_names(imports))
        nodes = list(ast.walk(tree))
        self._assigned = {n.id for n in nodes if type(n) is ast.Name and type(n.ctx) is ast.Store}
        self._assigned |= {node.name for node in nodes if isinstance(node, _DEFINITIONS)}
        self._used = self._assigned | {node.id for node in nodes if isinstance(node, ast.Name)}
        self._used |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._elsewhere = dict(_imported_names(nodes))
        self._missing: set[tuple[str, str | None]] = set()

    def tensor(self, dtype: str, axes: Sequence[str]) -> str:
        """`Float[Tensor, "batch 10"]`"""
        shape = " ".join(axes)
        return f'{self._name("jaxtyping", dtype)}[{self._name("torch", "Tensor")}, "{shape}"]'

    def own_class(self, name: str, line: int) -> str | None:
        """A class as the code on a line can name it; None if the top level lacks it."""
        for node in self._tree.body:
            is_defined = isinstance(node, ast.ClassDef) and node.name == name
            if is_defined or (isinstance(node, ast.ImportFrom) and _imports_as_is(node, name)):
                return name if (node.end_lineno or 0) < line else f'"{name}"'
        return None

    def imports(self) -> list[str]:
        """The statements that the annotations spelt so far need."""
        lines = []
        for module in _SOURCES:
            names = sorted(name for where, name in self._missing if where == module and name)
            lines += [f"import {module}"] * ((module, None) in self._missing)
            lines += [f"from {module} import {', '.join(names)}"] * bool(names)
        return lines

    def _name(self, module: str, name: str) -> str:
        meanings = [f"{source}.{name}" for source in _SOURCES[module]]
        for local, meaning in self._imported.items():
            if meaning in meanings and local not in self._assigned:
                return local
        is_same = self._elsewhere.get(name) in meanings and name not in self._assigned
        if is_same or (name not in self._used and name not in self._elsewhere):
            self._missing.add((module, name))
            return name
        if self._imported.get(module) != module:  # the file has a `Tensor` of its own
            self._missing.add((module, None))
        return f"{module}.{name}"


def _before_definitions(tree: ast.Module) -> list[ast.stmt]:
    for index, statement in enumerate(tree.body):
        if any(isinstance(node, _DEFINITIONS) for node in ast.walk(statement)):
            return tree.body[:index]
    return tree.body


def _imported_names(nodes: Iterable[ast.AST]) -> Iterable[tuple[str, str]]:
    """Each name that these import, with the dotted name that it stands for."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from ((a.asname or a.name, f"{module}.{a.name}") for a in node.names)


def _imports_as_is(node: ast.ImportFrom, name: str) -> bool:
    return any(alias.name == name and alias.asname in (None, name) for alias in node.names)
