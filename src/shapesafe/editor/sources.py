"""The parsed files of an editing session, which change under it: in the editor, and on disk."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Final, TypeAlias

from shapesafe.editor.documents import Document, Parsed
from shapesafe.spec.findings import Finding
from shapesafe.static.project.index import Index
from shapesafe.static.project.source_cache import SourceCache
from shapesafe.static.project.sources import read_source

_Stamp: TypeAlias = tuple[int, ...]
_ANY_STUB: Final = "*.pyi"


class Sources(SourceCache):
    """Others see an open file as it last parsed, so half-typed code does not disturb them."""

    def __init__(self) -> None:
        super().__init__()
        self._stamps: dict[Path, _Stamp] = {}
        self._open: dict[Path, Document] = {}
        self._parsed: dict[Path, Parsed] = {}
        self.syntax_errors: dict[Path, Finding] = {}

    def update(self, documents: Mapping[Path, Document]) -> None:
        """Take these for the open documents."""
        for path in self._open.keys() - documents.keys():
            self._parsed.pop(path, None)
            self.syntax_errors.pop(path, None)
            self.replace(path, None)
        for path, document in documents.items():
            if self._open.get(path) is not document:
                self._parse(document)
        self._open = dict(documents)

    def _parse(self, document: Document) -> None:
        path, source = document.path, read_source(document.path, document.text)
        if isinstance(source, Finding):
            self.syntax_errors[path] = source
        else:
            self.syntax_errors.pop(path, None)
            self._parsed[path] = Parsed(document, source)
            self.replace(path, document.text, source)

    def parsed(self, path: Path) -> Parsed | None:
        if path in self._parsed:
            return self._parsed[path]
        index = self.index(path)
        return Parsed(Document.of_closed(index.source), index.source) if index else None

    def watch(self, *paths: Path) -> None:
        """Call it before a file is read, so that no change is missed."""
        for path in paths:
            if path not in self._stamps:
                self._stamps[path] = _stamp(path)

    def changed_on_disk(self) -> set[Path]:
        """The watched files that have changed since the last call. They will be read again."""
        changed = {path for path, stamp in self._stamps.items() if _stamp(path) != stamp}
        for path in changed:
            self._stamps[path] = _stamp(path)
            if path not in self._parsed:
                self.replace(path, None)
        return changed - self._parsed.keys()

    def is_file(self, path: Path) -> bool:
        self.watch(path)
        return super().is_file(path)

    def index(self, path: Path) -> Index | None:
        self.watch(path)
        return super().index(path)


class ParsedFiles(Mapping[Path, Parsed]):
    """Some of the sources, each looked up only when it is needed."""

    def __init__(self, sources: Sources, paths: frozenset[Path]) -> None:
        self._sources, self._paths = sources, paths

    def __getitem__(self, path: Path) -> Parsed:
        if (parsed := self._sources.parsed(path)) is None:
            raise KeyError(path)
        return parsed

    def __iter__(self) -> Iterator[Path]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def stub_files(roots: Iterable[Path]) -> Iterator[Path]:
    """What to watch for the user's stubs: each file, and a pattern that changes with their list."""
    for root in roots:
        yield from (root, root / _ANY_STUB, *root.rglob(_ANY_STUB))


def _stamp(path: Path) -> _Stamp:
    if path.name == _ANY_STUB:
        return tuple(sorted(map(hash, path.parent.rglob(_ANY_STUB))))
    try:
        status = os.stat(path)
    except OSError:
        return ()
    # Of a folder it matters only that it is there.
    is_folder = stat.S_ISDIR(status.st_mode)
    return (0,) if is_folder else (status.st_mtime_ns, status.st_size, status.st_ino)
