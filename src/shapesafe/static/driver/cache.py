"""Each file's result, kept between runs for as long as nothing that it rests on has changed.

An entry is a digest and a JSON document. The digest covers that document, shapesafe itself, the
settings, the stubs, the file and which other files exist, so one comparison finds an entry that is
stale, damaged or foreign. Of an imported module, only the definitions that were used count: an edit
elsewhere in it leaves the entry good. Entries are replaced whole, so runs may overlap.
"""

import hashlib
import json
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from shapesafe.spec.findings import Finding, Revealed
from shapesafe.static.driver.results import FileResult
from shapesafe.static.project.cache_folder import write_entry
from shapesafe.static.project.coverage import Coverage, LostTrack
from shapesafe.static.project.dependencies import Dependencies
from shapesafe.static.project.index import Index
from shapesafe.static.project.settings import ProjectSettings
from shapesafe.static.project.source_cache import SourceCache

_PACKAGE = Path(__file__).parents[2]
# The stubs are inside the package in a wheel, and beside src/ in a checkout.
_STUBS = _PACKAGE / "stubs" if (_PACKAGE / "stubs").is_dir() else _PACKAGE.parents[1] / "stubs"
_OWN_FOLDERS = (_PACKAGE / "spec", _PACKAGE / "static", _STUBS)
_MAX_HASHED = 2**24


class Cache:
    """The cache as one run sees it. Made before any file is analysed."""

    def __init__(
        self,
        folder: Path,
        settings: ProjectSettings,
        checked: frozenset[Path],
        sources: SourceCache,
    ) -> None:
        self._folder = folder
        self._sources = sources
        self._started = time.time_ns()
        self._checked = {str(path) for path in checked}
        self._kinds: dict[str, str] = {}
        self._contents: dict[str, str] = {}
        self._edited_meanwhile: set[str] = set()
        programs = _programs([*_OWN_FOLDERS, *settings.stubs])
        own = settings.root, settings.stubs, settings.search_path, settings.arguments
        context = [sys.version, repr(own)]
        self._context = _digest([*context, *(f"{file} {_content(file)}" for file in programs)])

    def load(self, path: Path) -> FileResult | None:
        try:
            digest, _, body = self._file_for(path).read_text("ascii").partition("\n")
            entry = json.loads(body)
            if digest != self._seal(path, body, entry):
                return None
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None
        parts = entry["parts"]
        edited = [file for file, part in parts.items() if part["content"] != self._content(file)]
        for file in edited:
            index, names = self._sources.index(Path(file)), parts[file]["names"]
            if not index or parts[file]["excerpt"] != _excerpt(index, names, entry["findings"]):
                return None
            entry["room"] -= len(index.source.text) - parts[file]["length"]
            if entry["room"] < 0:
                return None
            parts[file] |= {"content": self._content(file), "length": len(index.source.text)}
        if edited:  # so that the next run need not parse them
            self._save(path, entry)
        losses = tuple(LostTrack(*row) for row in entry["losses"])
        coverage = Coverage(
            entry["known"], entry["total"], losses, entry["unknown"], entry["known_elsewhere"]
        )
        return FileResult(path, tuple(map(_finding, entry["findings"])), coverage)

    def store(self, result: FileResult, dependencies: Dependencies) -> None:
        parts = {
            str(path): {
                "content": self._content(str(path)),
                "length": len(index.source.text),
                "names": names,
                "excerpt": _excerpt(index, names, result.findings),
            }
            for path, (index, names) in dependencies.parts.items()
        }
        entry = {
            "sought": sorted(map(str, dependencies.sought)),
            "whole": sorted(map(str, dependencies.whole)),
            "parts": parts,
            "room": dependencies.room,
            "findings": [*map(asdict, result.findings)],
        }
        coverage = result.coverage
        losses = [list(vars(loss).values()) for loss in coverage.losses]
        self._save(result.path, entry | vars(coverage) | {"losses": losses})

    def _save(self, path: Path, entry: dict[str, Any]) -> None:
        body = json.dumps(entry)
        digest = self._seal(path, body, entry)
        if self._edited_meanwhile.isdisjoint(_files_of(entry)):
            with suppress(OSError):  # a read-only or full disk costs only time
                write_entry(self._file_for(path), f"{digest}\n{body}")

    def _file_for(self, path: Path) -> Path:
        return self._folder / _digest([str(path)])[:32]

    def _seal(self, path: Path, body: str, entry: dict[str, Any]) -> str:
        kinds = map(self._kind, _files_of(entry))
        return _digest(
            [self._context, str(path), body, *kinds, *map(self._content, entry["whole"])]
        )

    def _kind(self, file: str) -> str:
        if (kind := self._kinds.get(file)) is None:
            try:
                status = os.stat(file)
            except OSError:
                kind = "missing"
            else:
                # Whether a file is among those checked decides where its failures are reported.
                kind = f"{stat.S_IFMT(status.st_mode)} {file in self._checked}"
                # On Windows, `st_ctime` is when the file was made.
                changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
                if changed > self._started and stat.S_ISREG(status.st_mode):
                    self._edited_meanwhile.add(file)
            self._kinds[file] = kind
        return kind

    def _content(self, file: str) -> str:
        if (content := self._contents.get(file)) is None:
            content = self._contents[file] = _content(file)
            # The analysis may have read an older text than we just did, so look at its time again.
            self._kinds.pop(file, None)
            self._kind(file)
        return content


def _files_of(entry: dict[str, Any]) -> list[str]:
    return [*entry["sought"], *entry["whole"], *entry["parts"]]


def _excerpt(index: Index, names: Iterable[str], findings: Sized) -> str:
    """Return a digest of these definitions, and of their lines if findings may quote those."""
    return _digest(index.excerpt(names, with_lines=len(findings) > 0))


def _finding(row: dict[str, Any]) -> Finding:
    if revealed := row["revealed"]:
        shape = None if revealed["shape"] is None else tuple(revealed["shape"])
        revealed = Revealed(shape, revealed["dtype"], revealed["device"])
    return replace(Finding(**row), details=tuple(row["details"]), revealed=revealed)


def _programs(roots: Iterable[Path]) -> Iterator[str]:
    for root in roots:
        if root.is_file():
            yield str(root)
        for folder, folders, files in os.walk(root):
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            names = sorted(name for name in files if name.endswith((".py", ".pyi")))
            yield from (os.path.join(folder, name) for name in names)


def _content(file: str) -> str:
    """Return a digest of the file. Unlike a time, it survives a checkout and shows any edit."""
    if not os.path.isfile(file):
        return "missing"
    try:
        if (status := os.stat(file)).st_size > _MAX_HASHED:  # an array, of which we read the header
            return f"{status.st_size} {status.st_mtime_ns}"
        with open(file, "rb") as stream:
            return hashlib.sha256(stream.read()).hexdigest()
    except OSError:
        return "unreadable"


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()
