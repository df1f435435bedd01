"""Runs the static checker on a program whose comments say what it should find.

    y = F.max_pool2d(x, 2)  # type is float[b, 8, h//2, w//2]
    return x + y  # error: shape
    return x.view(8, -1)  # warning: shape, only when batch == 8

Text after the code must be part of the message. A line with no comment must have no finding.
"""

import re
import textwrap
from pathlib import Path

from shapesafe.static.analysis import Analyzer
from shapesafe.static.project.settings import ProjectSettings
from shapesafe.static.project.sources import SourceFile, read_source
from shapesafe.static.reporting.types import types_by_line

FINDING = re.compile(r"# (error|warning): (\w+)(?:, (.*))?$")
TYPE = re.compile(r"# type is (.*)$")


def analyse(path, checked=(), search_path=()):
    source = read_source(path)
    assert isinstance(source, SourceFile), source
    settings = ProjectSettings(path.parent, search_path=tuple(search_path))
    return Analyzer(settings, frozenset([path, *checked])).check(source, with_types=True)


def write(folder, files):
    """Write each text to its relative path, and return the paths."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
    return [folder / name for name in files]


def expectations(path, pattern):
    lines = enumerate(Path(path).read_text(encoding="utf-8").splitlines(), 1)
    return {number: match for number, line in lines if (match := pattern.search(line))}


def mismatches(path, checked=()):
    """Each way in which the checker disagrees with the comments of these files."""
    analysis = analyse(path, checked)
    waiting = {
        (str(file), line): match
        for file in (path, *checked)
        for line, match in expectations(file, FINDING).items()
    }
    problems = []
    for finding in analysis.findings:
        if finding.severity != "note":
            match = waiting.pop((finding.file, finding.line), None)
            is_expected = match and (finding.severity, finding.code) == (match[1], match[2])
            if not is_expected or (match[3] or "") not in finding.message:
                problems.append(f"unexpected: {finding}")
    problems += [f"missed: line {line}: {match[0]}" for (_, line), match in waiting.items()]
    types = types_by_line(analysis.types)
    for line, match in expectations(path, TYPE).items():
        if types.get(line, "unknown") != match[1]:
            problems.append(f"line {line}: type is {types.get(line)}, not {match[1]}")
    return problems
