"""`shapesafe shapes`."""

import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from shapesafe.commands.reporting import exit_status, print_findings
from shapesafe.commands.terminal import COULD_NOT_RUN, say, wants_colour
from shapesafe.editor.hints import Hint, hints_of
from shapesafe.editor.last_run import MARK, seen_in
from shapesafe.editor.syntax import TypedFile
from shapesafe.spec.findings import Finding
from shapesafe.static.analysis import Analyzer
from shapesafe.static.driver.faults import describe_fault
from shapesafe.static.driver.results import FileResult, combine
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.environment import find_search_path
from shapesafe.static.project.ignores import without_ignored
from shapesafe.static.project.last_run import entries_for
from shapesafe.static.project.settings import UsageError
from shapesafe.static.project.sources import SourceFile, read_source
from shapesafe.static.reporting.types import types_by_line

# Types line up, but one long line does not push them all off the screen.
_WIDEST_ALIGNED = 72


def run(arguments: Namespace) -> int:
    if os.path.isdir(arguments.file):
        raise UsageError(f"{arguments.file} is a folder; `shapes` shows one file")
    [(path, settings)] = discover([Path(arguments.file)]).items()
    source = read_source(path)
    if isinstance(source, Finding):
        print_findings([source], "text")
        return exit_status([source], strict=False)
    search_path = find_search_path(settings.root, arguments.python_executable)
    analyzer = Analyzer(replace(settings, search_path=search_path), frozenset([path]))
    try:
        analysis = analyzer.check(source, with_types=True)
    except Exception as error:
        print_findings([describe_fault(error, source)], "text")
        return COULD_NOT_RUN
    seen = seen_in(source, entries_for(path, [settings.root, Path.cwd()]))
    types = types_by_line(analysis.types) | _from_run(TypedFile(source, analysis.types, seen))
    for line in _annotated(source, types, wants_colour()):
        say(line)
    findings = without_ignored(combine([FileResult(path, tuple(analysis.findings))]).findings)
    if findings:
        say("")
        print_findings(findings, "text")
    return exit_status(findings, settings.strict)


def _from_run(file: TypedFile) -> dict[int, str]:
    """For each line on which the checker has lost track of a tensor that the last run saw."""
    lines: dict[int, list[Hint]] = {}
    for hint in hints_of(file):
        lines.setdefault(hint.statement.lineno, []).append(hint)
    return {
        line: f"{', '.join(hint.text for hint in hints)} {MARK}"
        for line, hints in lines.items()
        if any(hint.is_from_run for hint in hints)
    }


def _annotated(source: SourceFile, types: Mapping[int, str], colour: bool) -> Iterator[str]:
    lines = [line.expandtabs(4).rstrip() for line in source.lines]
    widths = [len(line) for number, line in enumerate(lines, 1) if number in types]
    margin = max((width for width in widths if width <= _WIDEST_ALIGNED), default=0)
    cells = dict(source.cells)
    for number, line in enumerate(lines, 1):
        if number in cells:
            yield f"# %% cell {cells[number]}"
        if number in types:
            comment = f"\x1b[36m# {types[number]}\x1b[0m" if colour else f"# {types[number]}"
            yield f"{line:{margin}}  {comment}"
        else:
            yield line
