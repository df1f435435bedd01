"""Decides what to check after each edit, and keeps each open document's latest results."""

import asyncio
import gc
import logging
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, Protocol

from shapesafe.editor.checker import Checked, Checker, EarlyFindings, Outdated
from shapesafe.editor.documents import Buffer, Document, Parsed
from shapesafe.editor.problems import LocatedFinding, distinct, moved_to
from shapesafe.editor.syntax import TypedFile
from shapesafe.static.project.tree_caches import clear_tree_caches

_POLL_SECONDS: Final = 1.0
_QUICK_SECONDS: Final = 0.05
"""A file that is checked in less gets no preview."""
_CHECKS_PER_CLEARING: Final = 10
_CHECKS_PER_COLLECTION: Final = 100
_STACK_BYTES: Final = 64 << 20


class Client(Protocol):
    def show_problems(self, buffer: Buffer, problems: list[LocatedFinding]) -> None: ...

    def refresh_hints(self) -> None: ...


@dataclass
class OpenDocument:
    document: Document
    problems: list[LocatedFinding] = field(default_factory=list)
    parsed: Parsed | None = None
    typed: TypedFile | None = None
    """Both are of the last version that could be checked."""
    files: frozenset[Path] = frozenset()
    seconds: float = 0.0
    """What the last whole check took."""
    is_edited: bool = True
    previewed: set[object] = field(default_factory=set)
    """The problems that a preview can find, so that one which does not shows them to be mended."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the results are up to date, or when a newer version has replaced this event."""


class EditorSession:
    def __init__(self, client: Client, python: str | None) -> None:
        self._client, self._checker = client, Checker(python)
        self.open: dict[Path, OpenDocument] = {}
        self._stale: dict[Path, None] = {}
        """The most urgent is last."""
        self._edits = self._checks = 0
        self._has_garbage = False
        self._wake = asyncio.Event()
        threading.stack_size(_STACK_BYTES)
        self._thread = ThreadPoolExecutor(1)

    def edit(self, document: Document) -> None:
        """Open a document, or take a new version of it."""
        entry = self.open.setdefault(document.path, OpenDocument(document))
        entry.document, entry.is_edited = document, True
        entry.settled.set()
        self._invalidate([*self._dependents({document.path}), document.path])

    def close(self, path: Path) -> None:
        if entry := self.open.pop(path, None):
            entry.settled.set()
            self._stale.pop(path, None)
            self._invalidate(self._dependents({path}))
            self._show(entry.document.buffers, entry.problems)

    def look_at_disk(self) -> None:
        """Now, and not at the next poll."""
        self._wake.set()

    async def current(self, path: Path) -> OpenDocument | None:
        """Wait for a document's results. None if it is edited or closed in the meantime."""
        entry = self.open[path]
        document = entry.document
        await entry.settled.wait()
        return entry if entry.document is document and path in self.open else None

    def problems_in(self, buffer: Buffer) -> list[LocatedFinding]:
        """Those that its own document's check found, and then those of its callers."""
        entries = sorted(self.open.values(), key=lambda one: not one.document.buffer(buffer.uri))
        found = (problem for entry in entries for problem in _in(buffer.uri, entry.problems))
        return distinct(moved_to(found, buffer))

    async def work(self) -> None:
        """Runs until it is cancelled."""
        try:
            while True:
                with suppress(Outdated):
                    await self._step()
        finally:
            self._edits += 1
            self._thread.shutdown(wait=False)

    async def _step(self) -> None:
        if not self._stale:
            try:
                await asyncio.wait_for(self._wake.wait(), _POLL_SECONDS)
            except TimeoutError:
                self._collect_garbage()
        self._wake.clear()
        run = asyncio.get_running_loop().run_in_executor
        if changed := await run(self._thread, self._checker.changed_on_disk):
            urgent = list(self._stale)
            self._invalidate([*self._dependents(changed), *urgent])
        if self._stale:
            await self._check(next(reversed(self._stale)))

    def _collect_garbage(self) -> None:
        """That of the last whole check: a look at every tree would take longer than a check."""
        if not self._has_garbage:
            return
        self._has_garbage, self._checks = False, self._checks + 1
        if not self._checks % _CHECKS_PER_CLEARING:
            clear_tree_caches()
        gc.collect(0 if self._checks % _CHECKS_PER_COLLECTION else 2)

    async def _check(self, path: Path) -> None:
        entry, edits = self.open[path], self._edits
        documents = {path: one.document for path, one in self.open.items()}
        run = asyncio.get_running_loop().run_in_executor

        def poll() -> None:
            if self._edits != edits:
                raise Outdated

        try:
            if entry.is_edited and entry.parsed and entry.seconds > _QUICK_SECONDS:
                preview = await run(
                    self._thread, self._checker.preview, entry.parsed, documents, poll
                )
                poll()
                if preview:
                    self._take_preview(entry, preview)
            self._collect_garbage()  # Not sooner, where it would hold the preview up.
            self._has_garbage, start = True, time.monotonic()
            checked = await run(self._thread, self._checker.check, path, documents, poll)
            poll()
            self._take(entry, checked, time.monotonic() - start)
        except Exception:  # One file must not end the session.
            logging.getLogger(__name__).exception("could not check %s", path)
        self._stale.pop(path, None)
        entry.settled.set()

    def _take_preview(self, entry: OpenDocument, preview: EarlyFindings) -> None:
        def is_superseded(problem: LocatedFinding) -> bool:
            rows = preview.rows.get(problem.start.buffer.uri, ())
            is_local = problem.start.row in rows and problem.identity in entry.previewed
            return is_local or problem.finding.code == "syntax"

        old, buffers = entry.problems, entry.document.buffers
        moved = [one for buffer in buffers for one in moved_to(_in(buffer.uri, old), buffer)]
        entry.problems = [*preview.problems, *(one for one in moved if not is_superseded(one))]
        entry.problems += [one for one in old if not entry.document.buffer(one.start.buffer.uri)]
        entry.previewed |= {problem.identity for problem in preview.problems}
        if sorted(one.identity for one in old) != sorted(one.identity for one in entry.problems):
            self._show(buffers, [*old, *entry.problems])

    def _take(self, entry: OpenDocument, checked: Checked, seconds: float) -> None:
        old, entry.problems = entry.problems, checked.problems
        entry.previewed &= {problem.identity for problem in checked.problems}
        had_hints = entry.typed and (entry.typed.types, entry.typed.seen)
        if checked.typed is None:
            entry.files |= checked.files
        else:
            entry.parsed, entry.typed = checked.parsed, checked.typed
            entry.files, entry.seconds = checked.files, seconds
        self._show(entry.document.buffers, [*old, *entry.problems])
        has_hints = entry.typed and (entry.typed.types, entry.typed.seen)
        # After an edit the editor asks by itself, but not for a notebook's other cells.
        will_ask = entry.is_edited and not entry.document.is_notebook
        if has_hints != had_hints and not will_ask:
            self._client.refresh_hints()
        entry.is_edited = False

    def _show(self, buffers: Iterable[Buffer], problems: Iterable[LocatedFinding]) -> None:
        """Publish anew for these buffers, and for those in which these problems lie."""
        touched = {one.uri: one for one in (*(p.start.buffer for p in problems), *buffers)}
        newest = {b.uri: b for one in self.open.values() for b in one.document.buffers}
        for uri, buffer in touched.items():
            shown = newest.get(uri) or replace(buffer, version=None)
            self._client.show_problems(shown, self.problems_in(shown))

    def _dependents(self, changed: set[Path]) -> list[Path]:
        return [path for path, entry in self.open.items() if not entry.files.isdisjoint(changed)]

    def _invalidate(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._stale.pop(path, None)
            self._stale[path] = None
            if self.open[path].settled.is_set():
                self.open[path].settled = asyncio.Event()
        self._edits += 1
        self._wake.set()


def _in(uri: str, problems: Iterable[LocatedFinding]) -> list[LocatedFinding]:
    return [problem for problem in problems if problem.start.buffer.uri == uri]
