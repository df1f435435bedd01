"""The parsed files that one analysis leaves for the next. They never change, so cannot leak."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from shapesafe.spec.findings import Finding
from shapesafe.static.project.index import Index
from shapesafe.static.project.sources import SourceFile, read_source

# A tree takes about forty times the memory of its text.
_MAX_CHARACTERS: Final = 4_000_000


class SourceCache:
    """Keeps the most recently used files, up to a fixed size."""

    def __init__(self, unsaved: Mapping[Path, str] | None = None) -> None:
        """`unsaved` has the texts that count in place of those on disk, as an editor's do."""
        self._unsaved = dict(unsaved or {})
        self._indexes: dict[Path, Index | None] = {}
        self._characters = 0
        self.faults: dict[Path, Finding] = {}
        self._listings: dict[Path, frozenset[str]] = {}
        self._exists: dict[Path, bool] = {}

    def __reduce__(self) -> tuple[type["SourceCache"], tuple[dict[Path, str]]]:
        """Pickle without the trees, which a new worker parses sooner than it unpickles."""
        return SourceCache, (self._unsaved,)

    def replace(self, path: Path, unsaved: str | None, source: SourceFile | None = None) -> None:
        """Take this text for a file, or with None read the disk again. `source` saves a parse."""
        if old := self._indexes.pop(path, None):
            self._characters -= len(old.source.text)
        self._unsaved.pop(path, None)
        self.faults.pop(path, None)
        self._exists.pop(path, None)
        self._listings.pop(path.parent, None)
        if unsaved is not None:
            self._unsaved[path] = unsaved
        if source is not None:
            self._indexes[path] = Index(source)
            self._characters += len(source.text)

    def is_file(self, path: Path) -> bool:
        if path not in self._exists:
            # Python minds the case of a module's name, also where the file system does not.
            is_on_disk = path.is_file() and path.name in self._names_in(path.parent)
            self._exists[path] = is_on_disk or path in self._unsaved
        return self._exists[path]

    def _names_in(self, folder: Path) -> frozenset[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(os.listdir(folder))
            except OSError:  # nor can Python import from it
                self._listings[folder] = frozenset()
        return self._listings[folder]

    def text(self, path: Path) -> bytes:
        if path in self._unsaved:
            return self._unsaved[path].encode(errors="replace")
        try:
            return path.read_bytes()
        except OSError:
            return b""

    def read(self, path: Path) -> SourceFile | Finding:
        index = self.index(path)
        return index.source if index else self.faults[path]

    def index_of(self, source: SourceFile) -> Index:
        index = self._indexes.get(source.path)
        return index if index and index.source is source else Index(source)

    def index(self, path: Path) -> Index | None:
        """Return a file's index; None if it cannot be read or parsed, and `faults` says why."""
        if path in self._indexes:
            index = self._indexes[path] = self._indexes.pop(path)
            return index
        source = read_source(path, self._unsaved.get(path))
        if isinstance(source, Finding):
            self.faults[path] = source
        index = self._indexes[path] = Index(source) if isinstance(source, SourceFile) else None
        self._characters += len(index.source.text) if index else 0
        while self._characters > _MAX_CHARACTERS and len(self._indexes) > 1:
            oldest = self._indexes.pop(next(iter(self._indexes)))
            self._characters -= len(oldest.source.text) if oldest else 0
        return index
