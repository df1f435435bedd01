"""Prints findings in the format that was asked for, and turns them into an exit status."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from shapesafe.commands.terminal import FAILED, PASSED, say, wants_colour
from shapesafe.spec.findings import Finding
from shapesafe.spec.render import render_github, render_json, render_text
from shapesafe.static.project.sources import read_listing

# Quoted as they are, these would drive the terminal.
_CONTROL_CHARACTERS = {code: "?" for code in range(32) if chr(code) != "\t"}


def print_findings(findings: Sequence[Finding], output: str) -> None:
    """Print as "text", "json" or "github", with paths from the current folder where they can be."""
    listing_of = lru_cache(maxsize=1)(read_listing)
    colour = wants_colour()
    here = Path.cwd()
    repository = Path(os.getenv("GITHUB_WORKSPACE", here)).resolve()  # as findings' paths are
    for finding in findings:
        if output == "github":  # annotations are placed by their path in the repository
            say(render_github(shorten_paths(finding, repository)))
        elif output == "json":
            say(render_json(shorten_paths(finding, here)))
        else:
            listing = listing_of(Path(finding.file))
            line = listing.line(listing.line_of(finding)).translate(_CONTROL_CHARACTERS)
            say(render_text(shorten_paths(finding, here), line, colour))


def shorten_paths(finding: Finding, folder: Path) -> Finding:
    """The finding with the paths that lie within `folder` made relative to it."""
    prefix = f"{folder}{os.sep}"
    details = tuple(detail.replace(f" {prefix}", " ") for detail in finding.details)
    return replace(finding, file=finding.file.removeprefix(prefix), details=details)


def exit_status(findings: Sequence[Finding], strict: bool) -> int:
    failing = ("error", "warning") if strict else ("error",)
    return FAILED if any(finding.severity in failing for finding in findings) else PASSED


def tally(findings: Sequence[Finding]) -> str:
    """Such as "2 errors and 1 warning", or "no errors"."""
    severities = [finding.severity for finding in findings]
    counts = [
        count(severities.count(severity), severity)
        for severity in ("error", "warning")
        if severity in severities
    ]
    return " and ".join(counts) or "no errors"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
