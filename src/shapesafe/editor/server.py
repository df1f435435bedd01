"""The language server: it keeps the editor's texts, and answers its requests."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from lsprotocol import types
from pygls.exceptions import JsonRpcContentModified
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from shapesafe import __version__
from shapesafe.editor import fixes
from shapesafe.editor.connection import Connection
from shapesafe.editor.documents import Buffer, Document
from shapesafe.editor.hover import hover_at
from shapesafe.editor.problems import LocatedFinding
from shapesafe.editor.session import EditorSession, OpenDocument
from shapesafe.editor.translation import SOURCE, Translator

_UNSILENCEABLE: Final = ("syntax", "inconclusive")


def serve(python: str | None) -> bool:
    """Speak the protocol on standard input and output. Returns whether it ended by `shutdown`."""
    gc.disable()  # The session collects, between checks.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # pygls would wait for one more line of input.
    server = _Server(python).lsp
    # pygls closes the stream that it is given, and a stray `print` must not reach the editor.
    with open(os.dup(sys.stdout.fileno()), "wb") as output, redirect_stdout(sys.stderr):
        server.start_io(stdout=output)
    return isinstance(server.protocol, Connection) and server.protocol.stage == "shut down"


class _Server:
    def __init__(self, python: str | None) -> None:
        selector = types.NotebookDocumentFilterWithNotebook("jupyter-notebook")
        notebooks = types.NotebookDocumentSyncOptions([selector])
        self.lsp = LanguageServer(
            SOURCE, __version__, notebook_document_sync=notebooks, protocol_cls=Connection
        )
        self._session, self._translator = EditorSession(self, python), Translator()
        self._buffers: dict[str, Buffer] = {}
        self._paths: dict[str, Path] = {}
        """Of the document that each buffer or notebook belongs to."""
        self._cells: dict[str, list[str]] = {}
        """Each notebook's, in their order."""
        self._work: asyncio.Task[None] | None = None
        actions = types.CodeActionOptions([types.CodeActionKind.QuickFix])
        self._on(types.INITIALIZE, self._initialize)
        self._on(types.SHUTDOWN, lambda _: self._work and self._work.cancel())
        self._on(types.TEXT_DOCUMENT_DID_OPEN, self._open)
        self._on(types.TEXT_DOCUMENT_DID_CHANGE, self._change)
        self._on(types.TEXT_DOCUMENT_DID_CLOSE, lambda p: self._close(p.text_document.uri))
        self._on(types.NOTEBOOK_DOCUMENT_DID_OPEN, self._open_notebook)
        self._on(types.NOTEBOOK_DOCUMENT_DID_CHANGE, self._change_notebook)
        self._on(types.NOTEBOOK_DOCUMENT_DID_CLOSE, lambda p: self._close(p.notebook_document.uri))
        self._on(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, lambda _: self._session.look_at_disk())
        self._on_request(types.TEXT_DOCUMENT_INLAY_HINT, self._hints)
        self._on_request(types.TEXT_DOCUMENT_HOVER, self._hover)
        self._on_request(types.TEXT_DOCUMENT_CODE_ACTION, self._actions, actions)

    def _on(self, method: str, handler: Callable[[Any], object]) -> None:
        self.lsp.feature(method)(lambda params: handler(params))  # pygls sets attributes on it

    def _on_request(
        self, method: str, handler: Callable[[OpenDocument, Buffer, Any], Any], options: Any = None
    ) -> None:
        async def handle(params: Any) -> Any:
            if (path := self._paths.get(params.text_document.uri)) is None:
                return None
            if (entry := await self._session.current(path)) is None:
                raise JsonRpcContentModified("the document has changed")
            return handler(entry, self._buffers[params.text_document.uri], params)

        self.lsp.feature(method, options)(handle)

    def show_problems(self, buffer: Buffer, problems: list[LocatedFinding]) -> None:
        diagnostics = [self._translator.diagnostic(problem) for problem in problems]
        self.lsp.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(buffer.uri, diagnostics, buffer.version)
        )

    def refresh_hints(self) -> None:
        workspace = self.lsp.client_capabilities.workspace
        if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
            self.lsp.workspace_inlay_hint_refresh(None)

    def _initialize(self, params: types.InitializeParams) -> None:
        encoding = types.PositionEncodingKind(self.lsp.workspace.position_encoding or "utf-16")
        self._translator = Translator.for_client(params.capabilities, encoding.value)
        folders = (to_fs_path(folder.uri) for folder in params.workspace_folders or ())
        if (root := self.lsp.workspace.root_path or next(folders, None)) and os.path.isdir(root):
            os.chdir(root)  # Imports and settings count from it, as they do for `check`.
        self._work = asyncio.ensure_future(self._session.work())

    def _open(self, params: types.DidOpenTextDocumentParams) -> None:
        self._add([params.text_document])
        self._edited(params.text_document.uri)

    def _change(self, params: types.DidChangeTextDocumentParams) -> None:
        self._apply(params.text_document, params.content_changes)
        self._edited(params.text_document.uri)

    def _open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        notebook = params.notebook_document
        self._cells[notebook.uri] = [cell.document for cell in notebook.cells]
        self._add(params.cell_text_documents)
        self._edited_notebook(notebook.uri)

    def _change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        if (cells := params.change.cells) and (cells.structure or cells.text_content):
            if structure := cells.structure:
                array, order = structure.array, self._cells[params.notebook_document.uri]
                added = [cell.document for cell in array.cells or ()]
                order[array.start : array.start + array.delete_count] = added
                for closed in structure.did_close or ():
                    self._forget(closed.uri)
                self._add(structure.did_open or ())
            for content in cells.text_content or ():
                self._apply(content.document, content.changes)
            self._edited_notebook(params.notebook_document.uri)

    def _close(self, uri: str) -> None:
        path = self._paths.get(uri)
        for key in (uri, *self._cells.pop(uri, ())):
            self._forget(key)
        if path is not None:
            self._session.close(path)
            # The same file may be open through a link too.
            if link := next((key for key, other in self._paths.items() if other == path), None):
                (self._edited_notebook if link in self._cells else self._edited)(link)

    def _forget(self, uri: str) -> None:
        self._buffers.pop(uri, None)
        self._paths.pop(uri, None)

    def _add(self, items: Iterable[types.TextDocumentItem]) -> None:
        for item in items:
            is_python = item.language_id == "python"
            self._buffers[item.uri] = Buffer(item.uri, item.text, item.version, is_python)

    def _apply(
        self,
        document: types.VersionedTextDocumentIdentifier,
        changes: Iterable[types.TextDocumentContentChangeEvent],
    ) -> None:
        buffer = self._buffers[document.uri]
        for change in changes:
            buffer = replace(buffer, text=self._translator.edited(buffer, change))
        self._buffers[document.uri] = replace(buffer, version=document.version)

    def _edited(self, uri: str) -> None:
        path = self._paths.setdefault(uri, _path_of(uri, is_notebook=False))
        self._session.edit(Document(path, (self._buffers[uri],)))

    def _edited_notebook(self, uri: str) -> None:
        path = self._paths.setdefault(uri, _path_of(uri, is_notebook=True))
        cells = self._cells[uri]
        self._paths |= dict.fromkeys(cells, path)
        for cell in cells:
            self._buffers.setdefault(cell, Buffer(cell, "", is_python=False))
        buffers = tuple(self._buffers[cell] for cell in cells)
        self._session.edit(Document(path, buffers, is_notebook=True))

    def _hints(
        self, entry: OpenDocument, buffer: Buffer, params: types.InlayHintParams
    ) -> list[types.InlayHint]:
        if not (entry.parsed and entry.typed):
            return []
        hints = self._translator.hints(entry.parsed, entry.typed, buffer)
        return [hint for hint in hints if params.range.start <= hint.position <= params.range.end]

    def _hover(
        self, entry: OpenDocument, buffer: Buffer, params: types.HoverParams
    ) -> types.Hover | None:
        parsed, typed = entry.parsed, entry.typed
        if not (parsed and typed and (old := parsed.document.buffer(buffer.uri))):
            return None
        point = self._translator.point(buffer, params.position)
        row = buffer.rows_in(old).get(point.row)
        place = None if row is None else parsed.place(point._replace(buffer=old, row=row))
        if (hover := place and hover_at(typed, *place)) is None:
            return None
        span, shown = hover.span, None
        if span.line == span.end_line:
            start = point._replace(column=parsed.point(span.line, span.column).column)
            shown = self._translator.range(start, span.end_column - span.column)
        return types.Hover(self._translator.markup(hover.markdown), shown)

    def _actions(
        self, entry: OpenDocument, buffer: Buffer, params: types.CodeActionParams
    ) -> list[types.CodeAction]:
        parsed, typed = entry.parsed, entry.typed
        is_current = (
            parsed and parsed.document is entry.document and buffer in parsed.document.buffers
        )
        if not (parsed and typed and is_current and self._translator.has_actions):
            return []
        actions: dict[object, types.CodeAction] = {}
        rows = range(params.range.start.line, params.range.end.line + 1)
        for problem in self._session.problems_in(buffer):
            code, place = problem.finding.code, parsed.place(problem.start)
            is_fault = problem.finding.severity != "note" and code not in _UNSILENCEABLE
            is_here = is_fault and problem.start.row in rows
            if is_here and place and (fix := fixes.ignoring(parsed.source, place[0], code)):
                mended = self._translator.diagnostic(problem)
                actions[place[0], code] = self._translator.action(parsed, fix, mended)
        place = parsed.place(self._translator.point(buffer, params.range.start))
        if place and (fix := fixes.return_annotation(typed, place[0])):
            actions[None] = self._translator.action(parsed, fix)
        return list(actions.values())


def _path_of(uri: str, is_notebook: bool) -> Path:
    """A text that was never saved counts as being in the current folder."""
    file = to_fs_path(uri) if uri.startswith("file:") else None
    path = Path(os.path.realpath(file or f"{uri.partition(':')[0]}-{abs(hash(uri))}.py"))
    is_misnamed = (path.suffix.lower() == ".ipynb") != is_notebook  # as under jupytext
    return Path(f"{path}{'.ipynb' if is_notebook else '.py'}") if is_misnamed else path
