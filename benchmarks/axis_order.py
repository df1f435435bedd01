"""How often the warning for a reshape that mixes axes is right, in published models.

Each model of draw_models.py's rows is checked with named axes: as it is, and with every `transpose`
or `permute` dropped that a `view`, `reshape` or `contiguous` follows. The libraries' source must be
on PYTHONPATH.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

from benchmarks.score_zoo import program_for
from shapesafe.static.analysis import Analysis, Analyzer
from shapesafe.static.project.environment import find_search_path
from shapesafe.static.project.settings import ProjectSettings
from shapesafe.static.project.source_cache import SourceCache
from shapesafe.static.project.sources import SourceFile

REORDERING = re.compile(r"\.(transpose|permute)\([-\d, ]+\)(?=\.(contiguous|view|reshape)\()")


def check(file: Path, sources: SourceCache) -> Analysis:
    settings = ProjectSettings(file.parent, search_path=find_search_path(file.parent, None))
    source = sources.read(file)
    assert isinstance(source, SourceFile), source
    return Analyzer(settings, {file}, sources).check(source)


def warned(analysis: Analysis) -> set[str]:
    """Where in the library each such warning lies."""
    findings = (one for one in analysis.findings if "across another axis" in one.message)
    return {line for one in findings for line in one.details if line.startswith("inside ")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    lines = [line for file in parser.parse_args().files for line in file.read_text().splitlines()]
    published, planted = set(), set()
    sources = SourceCache()
    damaged = caught = otherwise = 0
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder).resolve() / "program.py"
        for row in map(json.loads, lines):
            axes = "batch seq" if "dtype" in row else row["input"]
            program = program_for(row | {"input": axes}, "input")
            sources.replace(file, program)
            sound = check(file, sources)
            published |= warned(sound)
            for finding in sound.findings:  # a line has one warning of a code, which may hide ours
                if finding.severity != "note":
                    print(f"{row['model']}: {finding.severity}: {finding.message}")
            texts = {
                path: index.source.text for path, (index, _) in sound.dependencies.parts.items()
            }
            edits = {p: REORDERING.sub("", t) for p, t in texts.items() if REORDERING.search(t)}
            if "dtype" in row and edits:  # an image model has no second name to move
                broken = check(file, SourceCache(edits | {file: program}))
                new = warned(broken) - warned(sound)
                planted |= new
                damaged += 1
                caught += bool(new)
                otherwise += not new and len(broken.findings) > len(sound.findings)
    for title, places in (("as published", published), ("planted", planted)):
        for place in sorted(places):
            print(f"{title}: {place}")
    print(f"{len(lines)} models as published: {len(published)} warnings, each to be read")
    print(f"{damaged} damaged: {caught} get the warning, {otherwise} only another finding")
    print(f"{len(planted)} warnings in damaged models (target: nine in ten of all are right)")


if __name__ == "__main__":
    main()
