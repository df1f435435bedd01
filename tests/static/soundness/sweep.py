"""Check random programs, and compare every claim with real torch.

python -m tests.static.soundness.sweep --programs 10000
python -m tests.static.soundness.sweep --show 17
"""

import argparse
import itertools
import multiprocessing
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from shapesafe.static.driver.checker import CheckOptions, check_files
from shapesafe.static.project.settings import ProjectSettings
from tests.static.soundness.generator import generate
from tests.static.soundness.judge import judge

_BATCH = 100
_APART = 500


def sweep(programs):
    """Yield each program with its verdict."""
    programs = iter(programs)
    with warnings.catch_warnings(action="ignore"):
        while batch := list(itertools.islice(programs, _BATCH)):
            yield from _judge_batch(batch)


def _judge_batch(batch):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        programs = {folder / f"p{program.seed}.py": program for program in batch}
        for path, program in programs.items():
            path.write_text(program.text)
        outcome = check_files(
            dict.fromkeys(programs, ProjectSettings(folder)), CheckOptions(jobs=1)
        )
    for path, program in programs.items():
        verdict = judge(program, [f for f in outcome.findings if f.file == str(path)])
        verdict.faults += [("crash", f.line, str(f)) for f in outcome.faults if f.file == str(path)]
        yield program, verdict


def describe(program, fault):
    kind, line, evidence = fault
    code = program.text.splitlines()[line - 1].split(";")[0].strip()
    return f"program {program.seed}, line {line}, wrong {kind}: {code}\n    {evidence}"


def tally(seeds):
    counts, faults = Counter(), []
    for program, verdict in sweep(map(generate, seeds)):
        counts += verdict.counts
        faults += [describe(program, fault) for fault in verdict.faults]
    return counts, faults


def tally_apart(seeds):
    """In a process of its own, since a few of the programs crash torch."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(tally, seeds).result()
    except BrokenProcessPool:
        if len(seeds) == 1:
            print(f"program {seeds[0]} crashed its process, and is not judged", flush=True)
            return Counter({"programs not judged": 1}), []
    (first, faults), (second, more) = tally_apart(seeds[::2]), tally_apart(seeds[1::2])
    return first + second, faults + more


def shares(counts):
    """How much the checker knew and caught, so that silence cannot pass for soundness."""
    pairs = {
        "types with a known shape": "types",
        "faults at every size, caught": "faults at every size",
        "faults at some sizes, caught": "faults at some sizes",
    }
    return {part: counts[part] / max(counts[whole], 1) for part, whole in pairs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program and stop")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.show is not None:
        with warnings.catch_warnings(action="ignore"):
            print(generate(args.show).text, end="")
        return 0
    counts, wrong = Counter(), 0
    seeds = range(args.first, args.first + args.programs)
    for start in range(0, len(seeds), _APART):
        more, faults = tally_apart(seeds[start : start + _APART])
        counts += more
        wrong += len(faults)
        for fault in faults:
            print(fault, flush=True)
    ratios = shares(counts)
    for name, count in sorted(counts.items()):
        print(f"{count:8} {name}" + (f" ({ratios[name]:.1%})" if name in ratios else ""))
    print(f"{wrong:8} wrong claims in {args.programs} programs (target: 0)")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
