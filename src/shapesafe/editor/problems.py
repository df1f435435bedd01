"""Findings at their places in the editor's buffers, with the other lines that they name."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shapesafe.editor.documents import Buffer, Document, Parsed, TextPoint
from shapesafe.spec.findings import Finding
from shapesafe.static.project.ignores import not_ignored_in

# As `reporting.wording` writes a place: "line 9", "cell 3, line 2", "layers.py, line 9".
_PLACE = re.compile(
    r"(?:(?:^called from |^built by |, )(?P<file>[^,/]+\.py), |^inside (?P<module>[\w.]+), )?"
    r"(?:cell (?P<cell>\d+), )?line (?P<line>\d+)(?:$|: )"
)
_CALLEE = re.compile(r"(?:: | = |^in |^for )([\w.]+)\(")


@dataclass(frozen=True)
class LocatedFinding:
    finding: Finding
    start: TextPoint
    length: int
    related: tuple[tuple[TextPoint, str], ...] = ()

    @property
    def identity(self) -> tuple[str, str, str]:
        """What stays the same while other lines are edited."""
        buffer, row, _ = self.start
        return buffer.line(row), self.finding.code, self.finding.message


def unparsed(document: Document, finding: Finding) -> LocatedFinding:
    buffer = document.buffer_of(finding.cell)
    start = TextPoint(buffer, max(finding.line - 1, 0), finding.column - 1)
    return LocatedFinding(
        finding, start, (finding.end_column or finding.column + 1) - finding.column
    )


def problems_of(
    findings: Sequence[Finding], files: Mapping[Path, Parsed]
) -> Iterator[LocatedFinding]:
    """Those that no comment silences. `files` has all that the findings lie in or may name."""
    for name in dict.fromkeys(finding.file for finding in findings):
        if (file := files.get(Path(name))) is not None:
            own = [finding for finding in findings if finding.file == name]
            yield from (_problem(one, file, files) for one in not_ignored_in(file.source, own))


def moved_to(problems: Iterable[LocatedFinding], buffer: Buffer) -> Iterator[LocatedFinding]:
    """The problems in a newer version of their buffer, apart from those on edited lines."""
    rows: dict[Buffer, dict[int, int]] = {}
    for problem in problems:
        old, row, index = problem.start
        if old is not buffer and old not in rows:
            rows[old] = old.rows_in(buffer)
        if (now := row if old is buffer else rows[old].get(row)) is not None:
            yield replace(problem, start=TextPoint(buffer, now, index))


def distinct(problems: Iterable[LocatedFinding]) -> list[LocatedFinding]:
    """Several files may reach one fault. The first to tell it is kept, and errors hide warnings."""
    kept: dict[object, LocatedFinding] = {}
    for problem in problems:
        finding = problem.finding
        words = finding.message if finding.severity == "error" else finding.severity
        kept.setdefault((problem.start, finding.code, words), problem)
    failing = {one.start for one in kept.values() if one.finding.severity == "error"}
    shown = (p for p in kept.values() if p.finding.severity != "warning" or p.start not in failing)
    return sorted(shown, key=lambda problem: problem.start[1:])


def _problem(finding: Finding, file: Parsed, files: Mapping[Path, Parsed]) -> LocatedFinding:
    line = file.source.line_of(finding)
    end = finding.end_column or len(file.source.line(line).rstrip()) + 1
    places = ((_named_in(detail, file, files), detail) for detail in finding.details)
    related = tuple((point, detail) for point, detail in places if point)
    return LocatedFinding(finding, file.point(line, finding.column), end - finding.column, related)


def _named_in(detail: str, own: Parsed, files: Mapping[Path, Parsed]) -> TextPoint | None:
    if (match := _PLACE.search(detail)) is None:
        return None
    line, candidates = int(match["line"]), [own]
    if match["file"] or match["module"]:
        stem = "/".join(match["module"].split(".")) if match["module"] else match["file"][:-3]
        endings = (f"/{stem}.py", f"/{stem}/__init__.py")
        named = [path for path in files if path.as_posix().endswith(endings)]
        candidates = [files[path] for path in named if match["module"] or path != own.source.path]
    elif match["cell"]:
        line += next((at for at, cell in own.source.cells if cell == int(match["cell"])), 1) - 1
    callee = _CALLEE.search(detail)
    if len(candidates) > 1:  # the message has only the file's name
        candidates = [one for one in candidates if callee and callee[1] in one.source.line(line)]
    if len(candidates) != 1:
        return None
    text = candidates[0].source.line(line)
    return candidates[0].point(line, len(text) - len(text.lstrip()) + 1)
