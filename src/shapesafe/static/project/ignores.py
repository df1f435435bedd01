"""`# type: ignore` comments, read as mypy reads them."""

import io
import re
import tokenize
from collections.abc import Iterable
from itertools import groupby, takewhile
from pathlib import Path

from shapesafe.spec.findings import Finding
from shapesafe.static.project.sources import Listing, SourceFile, read_listing, read_source

_IGNORE = r"#\s*type:\s*ignore\s*(?:\[(?P<codes>[^\[\]#]*)\])?\s*(?:#.*)?"
_NOT_CODE = (tokenize.COMMENT, tokenize.NL)


def without_ignored(findings: Iterable[Finding]) -> list[Finding]:
    """The findings, which come sorted by file, that no comment silences."""
    kept: list[Finding] = []
    for file, group in groupby(findings, key=lambda finding: finding.file):
        path, in_file = Path(file), list(group)
        source = read_source(path) if _may_ignore(read_listing(path), in_file) else None
        kept += not_ignored_in(source, in_file) if isinstance(source, SourceFile) else in_file
    return kept


def not_ignored_in(source: SourceFile, findings: list[Finding]) -> list[Finding]:
    """Those of one file's findings that no comment silences."""
    if not (findings and _may_ignore(source, findings)):
        return findings
    comments, silences_file = _ignore_comments(source)
    kept = []
    for finding in () if silences_file else findings:
        codes = comments.get(source.line_of(finding))
        if codes is None or (codes and finding.code not in codes):
            kept.append(finding)
    return kept


def is_wholly_ignored(path: Path) -> bool:
    """Whether a bare comment stands above all code."""
    source = read_source(path)
    return isinstance(source, SourceFile) and _ignore_comments(source)[1]


def _may_ignore(listing: Listing, findings: Iterable[Finding]) -> bool:
    """Saves parsing the file, which would be much of a run that the cache answers."""
    head = takewhile(lambda line: not line.lstrip()[:1].isalpha(), listing.lines)
    own = (listing.line(listing.line_of(finding)) for finding in findings)
    return any("ignore" in line for line in (*head, *own))


def _ignore_comments(source: SourceFile) -> tuple[dict[int, list[str]], bool]:
    """The codes named on each line that has such a comment, and whether one silences the file."""
    tokens = list(tokenize.generate_tokens(io.StringIO(source.text).readline))
    comments = {
        token.start[0]: (match["codes"] or "").replace(",", " ").split()
        for token in tokens
        if token.type == tokenize.COMMENT and (match := re.fullmatch(_IGNORE, token.string))
    }
    first_code = next(token.start[0] for token in tokens if token.type not in _NOT_CODE)
    return comments, any(line < first_code and not codes for line, codes in comments.items())
