"""Finds the module that an `import` means, as Python would, without running it."""

import ast
import os
import re
import sys
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Final, final

from shapesafe.spec.findings import Finding
from shapesafe.static.objects.callables import External
from shapesafe.static.objects.definitions import Module
from shapesafe.static.objects.heap import MISSING
from shapesafe.static.project.dependencies import Dependencies
from shapesafe.static.project.scenario import Scenario
from shapesafe.static.project.settings import ProjectSettings
from shapesafe.static.project.source_cache import SourceCache
from shapesafe.static.project.sources import SourceFile
from shapesafe.static.stubs.finder import StubFinder
from shapesafe.static.values import UNKNOWN, Value

DESCRIBED: Final = frozenset(
    {"torch", "einops", "jaxtyping", "shapesafe", "beartype", "typeguard", "typing_extensions"}
    | sys.stdlib_module_names
)
"""Packages of which the checker has its own description."""

UNREAD: Final = frozenset(
    """
    PIL accelerate click cv2 datasets flax h5py huggingface_hub hydra jax lightning loguru
    matplotlib numpy omegaconf packaging pandas plotly pydantic pytest pytorch_lightning requests
    rich safetensors scipy seaborn sklearn sympy tensorboard tensorflow tokenizers tqdm triton
    typer tyro wandb yaml
    """.split()  # noqa: SIM905
)
"""Large packages whose source says nothing about shapes, so is not worth the time."""


_PARTLY_STUBBED: Final = frozenset({"timm", "torchvision", "transformers"})
_STAR: Final = re.compile(rb"import[\s\\]*\*")
_MAX_CHARACTERS: Final = 3_000_000
"""Of source read for one file's sake. Modules beyond that are unknown."""

# Paths are slow to make, hash and compare, and every file looks for the same ones.
_joined: Final = lru_cache(maxsize=4096)(Path.joinpath)


@final
@dataclass(frozen=True)
class Namespace:
    """A package with no `__init__.py`."""

    folder: Path
    name: str


class Loader:
    """The modules of one analysis."""

    def __init__(
        self,
        source: SourceFile,
        settings: ProjectSettings,
        checked: Container[Path],
        sources: SourceCache,
        stubs: StubFinder,
        scenario: Scenario,
    ) -> None:
        self.scenario = scenario
        self._stubs = stubs
        self.statements_run = 0
        self.broken_stubs: list[Finding] = []
        self._sought: set[Path] = set()
        self._scanned: set[Path] = set()
        self._characters = 0
        self._checked = checked
        self._sources = sources
        self.has_user_stubs = bool(settings.stubs)
        self._root = settings.root
        self._installed = settings.search_path
        top, name = self._top_of(source.path)
        self._local = tuple(dict.fromkeys([top, settings.root, settings.root / "src"]))
        self.main = Module(sources.index_of(source), name, is_checked=True, is_stub=False)
        self.main.is_main = True
        self._modules: dict[Path, Module | None] = {source.path: self.main}
        self._found: dict[tuple[Path, str], Value] = {}

    def dependencies(self) -> Dependencies:
        """What has been learnt from other files so far."""
        whole, parts = set(self._scanned), {}
        room = _MAX_CHARACTERS - self._characters
        for path, module in self._modules.items():
            # At the limit, the length of each file matters too.
            if not module or module.is_main or room < 0:
                whole.add(path)
            elif not module.is_stub:
                parts[path] = (module.index, sorted(module.asked))
        return Dependencies(frozenset(self._sought), frozenset(whole), parts, room)

    def absolute(self, name: str, importer: Module) -> Value:
        """The module of this dotted name; an `External` if there is no source to read."""
        first, *rest = name.split(".")
        top = self._top(first, importer)
        for part in rest:
            top = self.submodule(top, part)
        return External(name) if top is MISSING else top

    def source_of(self, node: ast.ImportFrom, importer: Module) -> Value:
        """The module after `from`."""
        parts = node.module.split(".") if node.module else []
        if not node.level:
            return self.absolute(".".join(parts), importer)
        own = importer.name.split(".")
        package = own[: len(own) - node.level + (importer.folder is not None)]
        if importer.is_stub:
            return External(".".join(package + parts))
        folders = importer.source.path.parents
        if node.level > len(folders):
            return UNKNOWN
        found = self._package(folders[node.level - 1], ".".join(package))
        for part in parts:
            found = self.submodule(found, part)
        return UNKNOWN if found is MISSING else found

    def submodule(self, package: Value, name: str) -> Value:
        if isinstance(package, External):
            return External(f"{package.name}.{name}")
        if isinstance(package, Module | Namespace) and package.folder:
            return self._within(package.folder, name, f"{package.name}.{name}".lstrip("."))
        return MISSING

    def may_export(self, importer: Module, node: ast.ImportFrom, name: str) -> bool:
        """A look at a sibling's text is far quicker than parsing it."""
        file = importer.source.path.with_name(f"{node.module}.py")
        if node.level != 1 or importer.is_stub or not self._is_file(file):
            return True
        text = self._sources.text(file)
        if name.encode() in text or _STAR.search(text) or not name.isascii():
            return True
        self._scanned.add(file)
        return False

    def data_file(self, name: str) -> Path | None:
        """Find a file that the script opens: beside the script, or else in the project's folder."""
        for folder in (self.main.source.path.parent, self._root):
            path = Path(os.path.normpath(folder / name))
            self._sought.add(path)
            if os.path.isfile(path):
                self._scanned.add(path)
                return path
        return None

    def files_that_may_define(self, package: Module, pattern: str, name: str) -> Iterator[str]:
        """Yield the names of a package's modules, but for those whose text rules it out."""
        definition = re.compile(rb"(?:def|class)[\s\\]+%b\b" % re.escape(name.encode()))
        for file in sorted(package.source.path.parent.glob(pattern)):
            text = self._sources.text(file)
            if name.encode() in text and definition.search(text):
                yield file.stem
            else:
                self._scanned.add(file)

    def is_stubbed(self, module: Module | Namespace) -> bool:
        """Whether a stub may stand in for some of this module's source."""
        if self.has_user_stubs:
            return True
        is_checked = isinstance(module, Module) and module.is_checked
        return not is_checked and module.name.partition(".")[0] in _PARTLY_STUBBED

    def stubs_of(self, module: str) -> Iterator[Module]:
        """The stubs of this dotted name, the user's first."""
        for path in self._stubs.find_all(module):
            if stub := self._load(path, module, is_stub=True):
                yield stub

    def _top(self, name: str, importer: Module) -> Value:
        if name in DESCRIBED or importer.is_stub:
            return External(name)
        beside = () if importer.is_main else (self._top_of(importer.source.path)[0],)
        script = (self.main.source.path.parent,) if self.main.folder is None else ()
        if name in UNREAD:  # only a module of the user's own by that name is read
            others = tuple(folder for folder in beside if folder not in self._installed)
        else:
            others = (*beside, *self._installed)
        found = self._first(name, (*self._local, *others, *script))
        return External(name) if found is MISSING else found

    def _first(self, name: str, folders: Iterable[Path]) -> Value:
        """As for Python, a folder with no `__init__.py` counts only if there is nothing else."""
        namespace: Value = MISSING
        for folder in folders:
            found = self._within(folder, name, name)
            if isinstance(found, Namespace):
                namespace = found if namespace is MISSING else namespace
            elif found is not MISSING:
                return found
        return MISSING if name in UNREAD else namespace

    def _within(self, folder: Path, name: str, dotted: str) -> Value:
        if (folder, name) not in self._found:
            found: Value = MISSING
            below = _joined(folder, name)
            if self._is_file(_joined(below, "__init__.py")):
                found = self._package(below, dotted)
            elif self._is_file(file := _joined(folder, f"{name}.py")):
                found = self._load(file, dotted) or UNKNOWN
            elif self._is_folder(below):
                found = Namespace(below, dotted)
            self._found[folder, name] = found
        return self._found[folder, name]

    def _package(self, folder: Path, name: str) -> Value:
        file = _joined(folder, "__init__.py")
        return (self._is_file(file) and self._load(file, name)) or Namespace(folder, name)

    def _load(self, path: Path, name: str, is_stub: bool = False) -> Module | None:
        if path not in self._modules:
            if self._characters > _MAX_CHARACTERS and not is_stub:
                return None
            index = self._sources.index(path)
            if index is None and is_stub:  # any other file's own check reports it
                self.broken_stubs.append(self._sources.faults[path])
            self._characters += len(index.source.text) if index else 0
            is_checked = path in self._checked and not is_stub
            module = Module(index, name, is_checked=is_checked, is_stub=is_stub) if index else None
            self._modules[path] = module
        return self._modules[path]

    def _is_file(self, path: Path) -> bool:
        self._sought.add(path)
        return self._sources.is_file(path)

    def _is_folder(self, path: Path) -> bool:
        self._sought.add(path)
        return path.is_dir()

    def _top_of(self, path: Path) -> tuple[Path, str]:
        """The folder that holds the file's outermost package, and the file's dotted name."""
        folder, names = path.parent, [] if path.stem == "__init__" else [path.stem]
        while folder != folder.parent and self._is_file(_joined(folder, "__init__.py")):
            names.insert(0, folder.name)
            folder = folder.parent
        return folder, ".".join(names)
