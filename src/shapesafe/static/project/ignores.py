"""`# type: ignore` comments, read as mypy reads them."""

import io
import re
import tokenize
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from shapesafe.spec.findings import Finding
from shapesafe.static.project.sources import Source, read_source

_IGNORE = r"#\s*type:\s*ignore\s*(?:\[(?P<codes>[^\[\]#]*)\])?\s*(?:#.*)?"
_NOT_CODE = (tokenize.COMMENT, tokenize.NL)


def without_ignored(findings: Iterable[Finding]) -> list[Finding]:
    """The findings, which come sorted by file, that no comment silences."""
    kept: list[Finding] = []
    for file, in_file in groupby(findings, key=lambda finding: finding.file):
        source = read_source(Path(file))
        if not isinstance(source, Source) or "ignore" not in source.text:
            kept += in_file
            continue
        comments, first_statement = _ignore_comments(source)
        if any(line < first_statement and not codes for line, codes in comments.items()):
            continue
        for finding in in_file:
            codes = comments.get(source.line_of(finding))
            if codes is None or (codes and finding.code not in codes):
                kept.append(finding)
    return kept


def _ignore_comments(source: Source) -> tuple[dict[int, list[str]], int]:
    """The codes named on each line that has such a comment, and the first line of code."""
    tokens = list(tokenize.generate_tokens(io.StringIO(source.text).readline))
    comments = {
        token.start[0]: (match["codes"] or "").replace(",", " ").split()
        for token in tokens
        if token.type == tokenize.COMMENT and (match := re.fullmatch(_IGNORE, token.string))
    }
    return comments, next(token.start[0] for token in tokens if token.type not in _NOT_CODE)
