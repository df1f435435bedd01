"""Our results as the messages of the Language Server Protocol."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from lsprotocol import types

from shapesafe.editor.documents import Buffer, Parsed, TextPoint
from shapesafe.editor.fixes import Fix
from shapesafe.editor.hints import inlay_hints
from shapesafe.editor.problems import LocatedFinding
from shapesafe.editor.syntax import TypedFile

SOURCE: Final = "shapesafe"
_SEVERITIES: Final = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}
_UNITS: Final = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
_PACKAGE: Final = Path(__file__).resolve().parents[1]
# A wheel holds the page inside the package; a checkout keeps it at its top.
_CODES_PAGE: Final = next(
    (page for page in [_PACKAGE / "docs/codes.md"] if page.is_file()),
    _PACKAGE.parents[1] / "docs/codes.md",
)


@dataclass(frozen=True)
class Translator:
    encoding: str = "utf-16"
    """That in whose units the client counts columns."""
    has_related_lines: bool = False
    has_markdown: bool = False
    has_actions: bool = False
    """Whether the client takes edits as code actions; the oldest take only commands."""

    @classmethod
    def for_client(cls, capabilities: types.ClientCapabilities, encoding: str) -> "Translator":
        text = capabilities.text_document or types.TextDocumentClientCapabilities()
        return cls(
            encoding,
            bool(text.publish_diagnostics and text.publish_diagnostics.related_information),
            bool(text.hover and types.MarkupKind.Markdown in (text.hover.content_format or ())),
            bool(text.code_action and text.code_action.code_action_literal_support),
        )

    def markup(self, markdown: str) -> types.MarkupContent:
        if self.has_markdown:
            return types.MarkupContent(types.MarkupKind.Markdown, markdown)
        lines = (line for line in markdown.split("\n") if not line.startswith("```"))
        return types.MarkupContent(types.MarkupKind.PlainText, "\n".join(lines))

    def position(self, point: TextPoint) -> types.Position:
        codec, width = _UNITS[self.encoding]
        before = point.buffer.line(point.row)[: max(point.column, 0)]
        return types.Position(point.row, len(before.encode(codec, "surrogatepass")) // width)

    def point(self, buffer: Buffer, position: types.Position) -> TextPoint:
        codec, width = _UNITS[self.encoding]
        units = buffer.line(position.line).encode(codec, "replace")[: position.character * width]
        return TextPoint(buffer, position.line, len(units.decode(codec, "ignore")))

    def range(self, start: TextPoint, length: int) -> types.Range:
        end = start._replace(column=start.column + length)
        return types.Range(self.position(start), self.position(end))

    def diagnostic(self, problem: LocatedFinding) -> types.Diagnostic:
        finding = problem.finding
        related = problem.related if self.has_related_lines else ()
        linked = {detail for _, detail in related}
        details = [detail for detail in finding.details if detail not in linked]
        return types.Diagnostic(
            self.range(problem.start, problem.length),
            "\n".join([finding.message, *details]),
            _SEVERITIES[finding.severity],
            finding.code,
            types.CodeDescription(f"{_CODES_PAGE.as_uri()}#{finding.code}"),
            SOURCE,
            related_information=[self._related(*pair) for pair in related] or None,
        )

    def _related(self, point: TextPoint, detail: str) -> types.DiagnosticRelatedInformation:
        length = len(point.buffer.line(point.row).rstrip()) - point.column
        place = types.Location(point.buffer.uri, self.range(point, length))
        return types.DiagnosticRelatedInformation(place, detail)

    def hints(self, parsed: Parsed, typed: TypedFile, buffer: Buffer) -> Iterator[types.InlayHint]:
        """For a buffer that may have been edited since it was parsed, on its unedited lines."""
        old = parsed.document.buffer(buffer.uri)
        rows = old.rows_in(buffer) if old else {}
        for hint in inlay_hints(typed):
            point = parsed.point(*typed.span(hint.node)[2:])
            if point.buffer is old and point.row in rows:
                is_result = isinstance(hint.node, ast.Return)
                yield types.InlayHint(
                    self.position(TextPoint(buffer, rows[point.row], point.column)),
                    f"-> {hint.label}" if is_result else f": {hint.label}",
                    types.InlayHintKind.Type,
                    padding_left=is_result,
                )

    def action(
        self, parsed: Parsed, fix: Fix, mended: types.Diagnostic | None = None
    ) -> types.CodeAction:
        changes: dict[str, list[types.TextEdit]] = {}
        for insertion in fix.insertions:
            point = parsed.point(insertion.line, insertion.column)
            text = insertion.text.replace("\n", point.buffer.newline)
            edit = types.TextEdit(self.range(point, 0), text)
            changes.setdefault(point.buffer.uri, []).append(edit)
        return types.CodeAction(
            fix.title,
            types.CodeActionKind.QuickFix,
            [mended] if mended else None,
            edit=types.WorkspaceEdit(changes={**changes}),
        )

    def edited(self, buffer: Buffer, change: types.TextDocumentContentChangeEvent) -> str:
        """The text after a change."""
        if not isinstance(change, types.TextDocumentContentChangePartial):
            return change.text
        start, end = (self.point(buffer, at) for at in (change.range.start, change.range.end))
        return buffer.text[: start.offset] + change.text + buffer.text[end.offset :]
