"""Check random programs, and compare every claim with real torch.

python -m tests.static.soundness.sweep --programs 10000
python -m tests.static.soundness.sweep --show 17
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch

from shapesafe.static.project.checker import Options, check_files
from shapesafe.static.project.settings import Settings
from tests.static.soundness.generator import generate
from tests.static.soundness.judge import judge

_BATCH = 100


def sweep(seeds):
    """Yield each program with its verdict."""
    for start in range(0, len(seeds), _BATCH):
        with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
            folder = Path(name).resolve()
            programs = {folder / f"p{seed}.py": generate(seed) for seed in seeds[start:][:_BATCH]}
            for path, program in programs.items():
                path.write_text(program.text)
            outcome = check_files(dict.fromkeys(programs, Settings(folder)), Options(jobs=1))
            for path, program in programs.items():
                findings = [f for f in outcome.findings if Path(f.file).name == path.name]
                verdict = judge(program, findings)
                verdict.faults += [
                    ("crash", f.line, str(f))
                    for f in outcome.faults
                    if Path(f.file).name == path.name
                ]
                yield program, verdict


def describe(program, fault):
    kind, line, evidence = fault
    code = program.text.splitlines()[line - 1].split(";")[0].strip()
    return f"program {program.seed}, line {line}, wrong {kind}: {code}\n    {evidence}"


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
    for program, verdict in sweep(range(args.first, args.first + args.programs)):
        counts += verdict.counts
        wrong += len(verdict.faults)
        for fault in verdict.faults:
            print(describe(program, fault), flush=True)
    ratios = shares(counts)
    for name, count in sorted(counts.items()):
        print(f"{count:8} {name}" + (f" ({ratios[name]:.1%})" if name in ratios else ""))
    print(f"{wrong:8} wrong claims in {args.programs} programs (target: 0)")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
