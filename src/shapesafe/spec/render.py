"""Findings as text, as JSON lines, and as GitHub Actions annotations."""

import json
import unicodedata
from dataclasses import asdict

from shapesafe.spec.findings import Finding

_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;34"}
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


def render_text(finding: Finding, source_line: str | None = None, colour: bool = False) -> str:
    """The headline, the source line with its culprit underlined, and the details."""

    def paint(text: str) -> str:
        return f"\x1b[{_COLOURS[finding.severity]}m{text}\x1b[0m" if colour else text

    label = f" {finding.severity}:"
    lines = [str(finding).replace(label, paint(label), 1)]
    if source_line and source_line.strip() and finding.severity != "note":
        source = source_line.rstrip()
        start = _width(source[: max(finding.column - 1, 0)])
        end = _width(source[: (finding.end_column or len(source) + 1) - 1])
        gutter = f"{finding.line:5}"
        lines.append(f"{gutter} | {source.expandtabs(4)}")
        lines.append(f"{' ' * len(gutter)} | {' ' * start}{paint('^' * max(end - start, 1))}")
    lines += [f"      {detail}" for detail in finding.details]
    return "\n".join(lines)


def _width(text: str) -> int:
    """Terminal cells, so that the underline sits right below tabs, accents and CJK."""
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text.expandtabs(4)
    )


def render_json(finding: Finding) -> str:
    fields = ("file", "line", "column", "severity", "code", "message")
    row: dict[str, object] = {name: getattr(finding, name) for name in fields}
    if finding.cell is not None:
        row["cell"] = finding.cell
    if finding.details:
        row["details"] = finding.details
    if finding.revealed:
        row |= asdict(finding.revealed)
    return json.dumps(row)


def render_github(finding: Finding) -> str:
    def escape(text: str) -> str:
        return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

    file = escape(finding.file).replace(":", "%3A").replace(",", "%2C")
    message = "\n".join([finding.message, *finding.details])
    if finding.cell is None:
        place = f"file={file},line={finding.line},col={finding.column}"
    else:  # GitHub would count the lines of the notebook's JSON
        place, message = f"file={file}", f"cell {finding.cell}, line {finding.line}: {message}"
    level = _GITHUB_LEVELS[finding.severity]
    return f"::{level} {place},title=shapesafe [{finding.code}]::{escape(message)}"
