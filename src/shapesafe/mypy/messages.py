"""Runs the static checker, and words its findings as mypy's messages."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from mypy.errors import CompileError

from shapesafe.commands.reporting import shorten_paths
from shapesafe.spec.findings import Code, Finding
from shapesafe.static.driver.checker import CheckOptions, check_files
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.ignores import is_wholly_ignored
from shapesafe.static.project.settings import UsageError
from shapesafe.static.project.sources import read_listing


@dataclass(frozen=True)
class Message:
    """A finding in mypy's terms: columns are UTF-8 bytes from 0, and a warning is a note."""

    line: int
    column: int
    end_column: int
    severity: str
    text: str
    code: Code
    details: tuple[str, ...]


def stop(message: str) -> NoReturn:
    """End mypy's run with exit status 2."""
    raise CompileError([f"shapesafe: error: {message}"])


def check_together(paths: list[Path], options: CheckOptions) -> dict[Path, list[Message]]:
    """The messages for each of these resolved paths. A call in one may fail in another."""
    try:
        files = discover(paths, force_exclude=True)
        outcome = check_files(files, options)
    except UsageError as error:
        stop(str(error))
    # mypy has no module in which to report a broken stub.
    elsewhere = [finding for finding in outcome.findings if Path(finding.file) not in files]
    if fatal := [*outcome.faults, *elsewhere]:
        stop("\n".join(str(shorten_paths(finding, Path.cwd())) for finding in fatal))
    by_file: dict[Path, list[Finding]] = {}
    for finding in outcome.findings:
        by_file.setdefault(Path(finding.file), []).append(finding)
    messages: dict[Path, list[Message]] = {path: [] for path in paths}
    for path, findings in by_file.items():
        # For a comment above all code, mypy drops the code and keeps no record of the comment.
        if not is_wholly_ignored(path):
            listing, strict = read_listing(path), files[path].strict
            messages[path] = [_message(one, listing.line(one.line), strict) for one in findings]
    return messages


def _message(finding: Finding, line_text: str, strict: bool) -> Message:
    finding = shorten_paths(finding, Path.cwd())
    if finding.code == "syntax":
        # mypy has a parser of its own, so what it lets pass is syntax newer than this Python's.
        text = f"no shape checks here: {finding.message}"
        finding = replace(finding, severity="warning", message=text)
    text, severity = finding.message, "note"
    if finding.severity == "error" or (strict and finding.severity == "warning"):
        severity = "error"
    elif finding.severity == "warning":
        text = f"warning: {text}  [{finding.code}]"  # mypy shows no code on a note
    start = len(line_text[: finding.column - 1].encode())
    end = len(line_text[: (finding.end_column or finding.column + 1) - 1].encode())
    return Message(finding.line, start, end, severity, text, finding.code, finding.details)
