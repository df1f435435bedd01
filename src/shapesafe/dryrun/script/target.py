"""Runs a script, a module or a notebook as `__main__`, the way Python or Jupyter would."""

import builtins
import importlib.util
import linecache
import os
import re
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.script.options import RunError, RunOptions
from shapesafe.static.project.notebooks import NotebookError, read_cells

Compile = Callable[[str | bytes, str], CodeType]
_WITH_EFFECT = re.compile(r"\s*(\w+\s*=\s*)?(!|%(cd|run|env|pip|conda|store|%bash|%sh)\b)")
_WRITE_FILE = re.compile(r"%%(?:write)?file +(?P<appends>-a +)?(?P<name>\S+) *\n(?P<text>.*)", re.S)


class _Shell:
    """What `get_ipython()` gives: every magic does nothing."""

    def __getattr__(self, name: str) -> Self:
        return self

    def __call__(self, *args: object, **kwargs: object) -> Self:
        return self


class Target:
    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self.path = os.path.abspath(options.target)
        self.cells: dict[str, int] = {}
        """The number of each of a notebook's cells, by the file name that its code has."""
        self.package_folder: str | None = None
        """Of a module, which is the user's code even if it is installed."""
        self.has_skipped_magic = False

    def run(self, compile_source: Compile) -> None:
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        if self._options.is_module:
            self._find_module(main)
        elif self.path.lower().endswith(".ipynb"):
            return self._run_notebook(vars(main), compile_source)
        else:
            sys.path.insert(0, os.path.dirname(os.path.realpath(self.path)))
            main.__loader__ = SourceFileLoader("__main__", self.path)
        first = self.path if self._options.is_module else self._options.target
        sys.argv, main.__file__ = [first, *self._options.arguments], self.path
        exec(compile_source(Path(self.path).read_bytes(), self.path), vars(main))
        return None

    def _find_module(self, main: ModuleType) -> None:
        name = self._options.target
        sys.path.insert(0, os.getcwd())
        parts = name.split(".")
        spec = None
        for count in range(1, len(parts) + 1):
            is_within = count == 1 or (spec and spec.submodule_search_locations is not None)
            is_name = is_within and parts[count - 1].isidentifier()
            spec = importlib.util.find_spec(".".join(parts[:count])) if is_name else None
            if spec is not None and count == 1 and spec.origin:
                is_package = spec.submodule_search_locations is not None
                self.package_folder = os.path.dirname(spec.origin) if is_package else spec.origin
        if spec is not None and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(f"{name}.__main__")
        if spec is None or not isinstance(spec.loader, SourceFileLoader) or not spec.origin:
            raise RunError(
                f"no module {name} that can be run; -m takes a name such as package.train"
            )
        self.path, main.__spec__, main.__package__ = spec.origin, spec, spec.parent

    def _run_notebook(self, names: dict[str, Any], compile_source: Compile) -> None:
        try:
            cells = read_cells(Path(self.path).read_bytes())
        except NotebookError as error:
            raise RunError(f"{self._options.target}: {error}") from None
        os.chdir(os.path.dirname(self.path))
        sys.path.insert(0, "")
        sys.argv = [self.path, *self._options.arguments]
        names.update(display=lambda *values, **_: print(*values), get_ipython=_Shell)
        for cell in cells:
            file = f"{self.path}:cell {cell.number}"
            self.cells[file] = cell.number
            if match := _WRITE_FILE.match("\n".join(cell.lines).lstrip()):
                with open(match["name"], "a" if match["appends"] else "w", encoding="utf-8") as out:
                    out.write(f"{match['text']}\n")
                continue
            self.has_skipped_magic |= any(map(_has_effect, cell.lines))
            linecache.cache[file] = 0, None, [f"{line}\n" for line in cell.lines], file
            try:
                code = compile_source("\n".join(cell.code), file)
            except SyntaxError as error:
                if "outside" in error.msg and re.search("await|async", error.msg):
                    raise Undecidable(f"cell {cell.number} needs Jupyter's event loop") from None
                raise
            exec(code, names)


def _has_effect(line: str) -> bool:
    """Whether it is a magic that makes a file, a variable or a package."""
    return _WITH_EFFECT.match(line) is not None
