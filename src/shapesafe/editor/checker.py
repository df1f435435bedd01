"""Checks one open document at a time. All of it runs in one thread, beside the server's."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from shapesafe.editor.documents import Document, Parsed
from shapesafe.editor.last_run import seen_in
from shapesafe.editor.lines import common_ends
from shapesafe.editor.problems import LocatedFinding, problems_of, unparsed
from shapesafe.editor.projects import Projects, settings_files
from shapesafe.editor.sources import ParsedFiles, Sources, stub_files
from shapesafe.editor.syntax import TypedFile, definitions_at
from shapesafe.spec.findings import Finding
from shapesafe.static.analysis import Analysis, Analyzer
from shapesafe.static.driver.faults import describe_fault
from shapesafe.static.project import last_run
from shapesafe.static.project.settings import UsageError


class Outdated(BaseException):
    """Ends a check whose text has been edited. Nothing in the checker may catch it."""


@dataclass(frozen=True)
class Checked:
    problems: list[LocatedFinding]
    """They may lie in other files, which this one calls."""
    parsed: Parsed | None = None
    typed: TypedFile | None = None
    """Both None if the text could not be checked."""
    files: frozenset[Path] = frozenset()
    """Those whose change calls for another check."""


@dataclass(frozen=True)
class EarlyFindings:
    """The errors in the definition that is being edited, ahead of the whole file's check."""

    problems: list[LocatedFinding]
    rows: Mapping[str, range]
    """That definition's, by the URI of its buffer."""


class Checker:
    def __init__(self, python: str | None) -> None:
        self._python = python
        self._sources, self._projects = Sources(), Projects(python)

    def changed_on_disk(self) -> set[Path]:
        changed = self._sources.changed_on_disk()
        if any(path.name == "pyproject.toml" for path in changed):
            self._projects = Projects(self._python)
        return changed

    def check(
        self, path: Path, documents: Mapping[Path, Document], poll: Callable[[], None]
    ) -> Checked:
        """`poll` raises `Outdated` once the result is of no use."""
        sources, document = self._sources, documents[path]
        sources.update(documents)
        records = last_run.entries_for(path, [Path.cwd()])
        files = frozenset([*settings_files(path), *records])
        sources.watch(*files)
        try:
            if (error := sources.syntax_errors.get(path)) is not None:
                problems = [unparsed(document, error)] * (path in self._projects)
                return Checked(problems, files=files)
            parsed = ParsedFiles(sources, files)[path]
            files |= {*stub_files(self._projects.settings_for(path).stubs)}
            sources.watch(*files)
            analysis = self._analyzer(path).check(parsed.source, with_types=True, poll=poll)
            sources.watch(*analysis.files)
            typed = TypedFile(parsed.source, analysis.types, seen_in(parsed.source, records))
            return Checked(self._problems(path, analysis), parsed, typed, files | analysis.files)
        except UsageError as error:
            finding = Finding(str(path), 1, 1, "error", "inconclusive", str(error))
            return Checked([unparsed(document, finding)], files=files)
        except Exception as error:
            failed = ParsedFiles(sources, files)
            fault = describe_fault(error, failed[path].source)
            return Checked(list(problems_of([fault], failed)), files=files)

    def preview(
        self, before: Parsed, documents: Mapping[Path, Document], poll: Callable[[], None]
    ) -> EarlyFindings | None:
        """None unless all the edits since `before` lie within one function or class."""
        path = before.source.path
        self._sources.update(documents)
        parsed = None if path in self._sources.syntax_errors else self._sources.parsed(path)
        if parsed is None or (focus := _edited_definition(before, parsed)) is None:
            return None
        try:
            analysis = self._analyzer(path).check(parsed.source, focus=focus, poll=poll)
        except Exception:  # The whole check reports it.
            return None
        # A warning may be for sizes that the file's own instances, which are not built here, lack.
        errors = [one for one in self._problems(path, analysis) if one.finding.severity == "error"]
        buffer, row, _ = parsed.point(focus.start, 1)
        return EarlyFindings(errors, {buffer.uri: range(row, row + len(focus))})

    def _analyzer(self, path: Path) -> Analyzer:
        return Analyzer(self._projects.settings_for(path), self._projects, self._sources)

    def _problems(self, path: Path, analysis: Analysis) -> list[LocatedFinding]:
        if path not in self._projects:
            return []
        files = ParsedFiles(self._sources, frozenset([path, *analysis.dependencies.parts]))
        return list(problems_of(analysis.findings, files))


def _edited_definition(before: Parsed, now: Parsed) -> range | None:
    """The lines of the method or function that has every edit; for a constructor, of its class."""
    lines = now.source.lines
    head, tail = common_ends(before.source.lines, lines)
    first, last = sorted([head + 1, len(lines) - tail])
    found = [d for d in definitions_at(now.source.tree, first) if last <= (d.end_lineno or 0)]
    if not found:
        return None
    is_method = len(found) > 1 and isinstance(found[0], ast.ClassDef)
    definition = found[is_method and found[1].name != "__init__"]
    return range(definition.lineno, (definition.end_lineno or 0) + 1)
