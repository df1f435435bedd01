"""Apply `checked` to whole packages as they are imported."""

import ast
import contextlib
import importlib.util
import marshal
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Self

from shapesafe import __version__
from shapesafe.runtime.switch import is_disabled

_DECORATOR = "__shapesafe_checked__"
_IMPORT = f"from shapesafe.runtime.decorator import {{}} as {_DECORATOR}"
_TEST = re.compile(r"test_.*|.*_test|conftest")
# The checks are made of these, so cannot check them.
_OWN = ("shapesafe.runtime.", "shapesafe.spec.")


def install_import_hook(
    packages: str | Iterable[str], *, tensors_only: bool = False
) -> "ImportHook":
    """Check every annotated function and dataclass of these packages that is imported from now on.

        install_import_hook("my_project")
        import my_project

    The first line of the package's own `__init__.py` is a good place too. The result is a
    context manager, and has `uninstall()`. With `tensors_only`, annotations such as `int` or
    `str` go unchecked, for code that passes `np.int64` or a `Path` there.
    """
    names = [packages] if isinstance(packages, str) else list(packages)
    for name in names:
        if not (isinstance(name, str) and all(part.isidentifier() for part in name.split("."))):
            raise ValueError(f"{name!r} is not a package's name. Give it as you would to `import`.")
    hook = ImportHook(names, tensors_only)
    if is_disabled():
        return hook
    caller = sys._getframe(1).f_globals.get("__name__", "")
    for name in names:
        if name in sys.modules and not f"{caller}.".startswith(f"{name}."):
            message = (
                f"{name} is already imported, so what it has loaded stays unchecked. "
                "Install the hook before importing it."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    sys.meta_path.insert(0, hook)
    return hook


class ImportHook:
    def __init__(self, packages: Sequence[str], tensors_only: bool = False) -> None:
        self._loader = _TensorsLoader if tensors_only else _Loader
        self._prefixes = tuple(f"{name}." for name in packages)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not f"{name}.".startswith(self._prefixes) or f"{name}.".startswith(_OWN):
            return None
        is_test = _TEST.fullmatch(name.rpartition(".")[2])
        for finder in sys.meta_path:  # others find the file, as for an editable install
            if isinstance(finder, ImportHook) or not hasattr(finder, "find_spec"):
                continue
            # pytest keeps the tests, but it also claims all of a package that ships a plugin.
            if type(finder).__module__.startswith("_pytest.") and not is_test:
                continue
            if (spec := finder.find_spec(name, path, target)) is not None:
                if type(spec.loader) is SourceFileLoader:
                    spec.loader = self._loader(name, spec.loader.path)
                return spec
        return None

    def uninstall(self) -> None:
        """Stop checking further imports. What is already imported stays checked."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()


def rewritten_by_others(package: str) -> list[str]:
    """The package's modules that another hook has loaded, for a module has only one loader."""
    return [
        name
        for name, module in list(sys.modules.items())
        if f"{name}.".startswith(f"{package}.")
        and isinstance(loader := getattr(module, "__loader__", None), SourceFileLoader)
        and type(loader) not in (_Loader, _TensorsLoader, SourceFileLoader)
    ]


class _Loader(SourceFileLoader):
    """Caches its bytecode under a name of its own, which a plain import never reads."""

    tag, decorator = "shapesafe", "checked_by_hook"

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        tag = f"{self.tag}{sys.flags.optimize}"
        cache = Path(importlib.util.cache_from_source(self.path, optimization=tag))
        key = b"\0".join([__version__.encode(), os.fsencode(self.path), source])
        stamp = importlib.util.MAGIC_NUMBER + importlib.util.source_hash(key)
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError):
            stored = cache.read_bytes()
            if stored.startswith(stamp):
                code = marshal.loads(stored[len(stamp) :])
                if isinstance(code, CodeType):
                    return code
        tree = _decorate(ast.parse(source, self.path), self.decorator)
        fresh = compile(tree, self.path, "exec", dont_inherit=True)
        if not sys.dont_write_bytecode:
            with contextlib.suppress(OSError):  # a read-only install just has no cache
                _write(cache, stamp + marshal.dumps(fresh))
        return fresh


class _TensorsLoader(_Loader):
    tag, decorator = "shapesafetensors", "tensors_checked_by_hook"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)


def _decorate(tree: ast.Module, decorator: str) -> ast.Module:
    """Add the decorator, on lines that are already there so that no line number moves."""
    found = False
    for node in _definitions(tree.body):
        place = node.decorator_list[0] if node.decorator_list else node
        name = ast.Name(_DECORATOR, ast.Load(), lineno=place.lineno, col_offset=place.col_offset)
        # Innermost on a function, to see it bare; outermost on a class, to see its constructor.
        is_class = isinstance(node, ast.ClassDef)
        node.decorator_list.insert(0 if is_class else len(node.decorator_list), name)
        found = True
    if found:
        start = int(ast.get_docstring(tree) is not None)
        while getattr(tree.body[start], "module", None) == "__future__":
            start += 1
        statement = ast.parse(_IMPORT.format(decorator)).body[0]
        tree.body.insert(start, ast.increment_lineno(statement, tree.body[start].lineno - 1))
    return tree


def _definitions(
    body: Iterable[ast.AST],
) -> Iterable[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if any(_opts_out(ast.unparse(decorator)) for decorator in node.decorator_list):
                continue
            yield node
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _definitions(getattr(node, block, ()))


def _opts_out(decorator: str) -> bool:
    """Compilers such as Numba, Triton and TorchScript read a function's own code."""
    name = decorator.partition("(")[0]
    last = name.rpartition(".")[2]
    return last in ("no_type_check", "overload", "jit", "njit") or "jit." in name
