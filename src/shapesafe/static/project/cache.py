"""Each file's result, kept between runs for as long as nothing that it rests on has changed.

An entry is a digest and a JSON document. The digest covers that document, shapesafe itself, the
settings, the stubs and every file that the analysis read or looked for, so one comparison finds an
entry that is stale, damaged or foreign. Entries are replaced whole, so runs may overlap.
"""

import hashlib
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from shapesafe.spec.findings import Finding, Revealed
from shapesafe.static.project.results import Coverage, FileResult
from shapesafe.static.project.settings import Settings

_PACKAGE = Path(__file__).parents[2]
# The stubs are inside the package in a wheel, and beside src/ in a checkout.
_STUBS = _PACKAGE / "stubs" if (_PACKAGE / "stubs").is_dir() else _PACKAGE.parents[1] / "stubs"
_OWN_FOLDERS = (_PACKAGE / "spec", _PACKAGE / "static", _STUBS)
_MARKERS = {".gitignore": "*\n", "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n"}


class Cache:
    """The cache as one run sees it. Made before any file is analysed."""

    def __init__(self, folder: Path, settings: Settings, checked: frozenset[Path]) -> None:
        self._folder = folder
        self._started = time.time_ns()
        self._checked = {str(path) for path in checked}
        self._states: dict[str, str] = {}
        self._edited_meanwhile: set[str] = set()
        programs = _programs([*_OWN_FOLDERS, *settings.stubs])
        context = [sys.version, repr((settings.root, settings.stubs, settings.search_path))]
        self._context = _digest([*context, *(f"{file} {_content(file)}" for file in programs)])

    def load(self, path: Path) -> FileResult | None:
        try:
            digest, _, body = self._entry(path).read_text("ascii").partition("\n")
            entry = json.loads(body)
            if digest != self._seal(path, body, entry["dependencies"]):
                return None
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None
        coverage = Coverage(entry["known"], entry["total"], Counter(entry["lost_in"]))
        return FileResult(path, tuple(map(_finding, entry["findings"])), coverage)

    def store(self, result: FileResult, dependencies: Iterable[Path]) -> None:
        files = sorted({str(result.path), *map(str, dependencies)})
        entry = {"dependencies": files, "findings": [*map(asdict, result.findings)]}
        body = json.dumps(entry | vars(result.coverage))
        digest = self._seal(result.path, body, files)
        if self._edited_meanwhile.isdisjoint(files):
            with suppress(OSError):  # a read-only or full disk costs only time
                self._write(self._entry(result.path), f"{digest}\n{body}")

    def _entry(self, path: Path) -> Path:
        return self._folder / _digest([str(path)])[:32]

    def _seal(self, path: Path, body: str, dependencies: Iterable[str]) -> str:
        return _digest([self._context, str(path), body, *map(self._state, dependencies)])

    def _state(self, file: str) -> str:
        if (state := self._states.get(file)) is None:
            # Whether a file is among those checked decides where its failures are reported.
            state = self._states[file] = f"{_content(file)} {file in self._checked}"
            with suppress(OSError):  # the analysis may have read an older text than we just did
                if os.path.isfile(file) and os.stat(file).st_ctime_ns > self._started:
                    self._edited_meanwhile.add(file)
        return state

    def _write(self, entry: Path, text: str) -> None:
        if not self._folder.is_dir():
            self._folder.mkdir(parents=True, exist_ok=True)
            for name, content in _MARKERS.items():
                (self._folder / name).write_text(content)
        draft = entry.with_suffix(f".{os.getpid()}")
        try:
            draft.write_text(text, "ascii")
            draft.replace(entry)
        finally:
            draft.unlink(missing_ok=True)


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
    """Contents, not times: these survive a fresh checkout, and show an edit within one tick."""
    if not os.path.isfile(file):
        return "folder" if os.path.isdir(file) else "missing"
    try:
        with open(file, "rb") as stream:
            return hashlib.sha256(stream.read()).hexdigest()
    except OSError:
        return "unreadable"


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="backslashreplace")).hexdigest()
