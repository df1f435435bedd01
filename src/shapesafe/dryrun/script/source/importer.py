"""Compiles the user's modules with instrumentation as they are imported."""

import ast
import warnings
from collections.abc import Callable, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from shapesafe.dryrun.script.source.instrument import instrument
from shapesafe.dryrun.script.source.program import Program


def compile_instrumented(
    text: str | bytes, file: str, program: Program, extend: Callable[[ast.Module], None] | None
) -> CodeType:
    """Raises the `SyntaxError` that Python would. `extend` may add to the instrumented tree."""
    if isinstance(text, bytes) and b"\0" in text:
        message = "this file holds NUL bytes, so it is binary or UTF-16; save it as UTF-8"
        raise SyntaxError(message, (file, 1, 1, ""))
    plain = compile(text, file, "exec", dont_inherit=True)
    with warnings.catch_warnings(action="ignore"):
        if file not in program.trees:
            program.trees[file] = ast.parse(text, file)
            program.dataflow.add(program.trees[file], program.is_users(file))
        known = len(program.statements)
        try:
            tree = instrument(ast.parse(text, file), file, program)
            if extend is not None:
                extend(tree)
            return compile(tree, file, "exec", dont_inherit=True)
        except (SyntaxError, RecursionError):  # The added blocks took it past Python's limits.
            del program.statements[known:], program.ran[known:]
            return plain


class _InstrumentingLoader(SourceFileLoader):
    compile_source: Callable[[bytes, str], CodeType]

    def get_code(self, fullname: str) -> CodeType:
        return self.compile_source(Path(self.path).read_bytes(), self.path)


class InstrumentingFinder(MetaPathFinder):
    """Finds modules as `PathFinder` does, and belongs just before it on `sys.meta_path`."""

    def __init__(
        self, compile_source: Callable[[bytes, str], CodeType], is_users: Callable[[str], bool]
    ) -> None:
        self._compile, self._is_users = compile_source, is_users

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path, target)
        if spec and type(spec.loader) is SourceFileLoader and self._is_users(spec.loader.path):
            spec.loader = _InstrumentingLoader(fullname, spec.loader.path)
            spec.loader.compile_source = self._compile
        return spec
