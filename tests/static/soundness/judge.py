"""Holds what the checker says of a program against what real torch does with it."""

import random
import re
from collections import Counter
from dataclasses import dataclass, field

import torch

_CHOICES = {
    "batch": (1, 2, 3, 4, 5, 8),
    "seq": (1, 2, 3, 4, 6, 9, 12),
    "height": (1, 2, 5, 6, 8, 16),
    "width": (1, 3, 4, 6, 10, 12),
    "d": (1, 2, 3, 4, 6, 12),
    "*lead": ((), (1,), (4,), (2, 2), (3, 1), (2, 3, 4), (2, 2, 2, 2)),
}
_RANDOM_SIZES = 4
_SEARCHED_SIZES = 60
_VAGUE = re.compile(r"\?|\.\.\.|unknown| \| ")
_WITNESS = re.compile(r"(?:fails|for example) with (.*)")


@dataclass
class Verdict:
    counts: Counter = field(default_factory=Counter)
    faults: list[tuple[str, int, str]] = field(default_factory=list)
    """What the checker got wrong: the kind of claim, its line, and the evidence."""


def judge(program, findings):
    torch.manual_seed(program.seed)
    rng, verdict = random.Random(program.seed), Verdict()
    runs = _runs(program, [*program.family.trials, *_draw(program, rng, _RANDOM_SIZES)])
    for finding in findings:
        if finding.severity == "error":
            _judge_error(program, finding, runs, rng, verdict)
        elif "across another axis" in finding.message:  # it claims no failure
            verdict.counts["warnings of mixed axes, not judged"] += 1
        elif finding.message.startswith("this loss is cut off"):
            _judge_detached(finding, runs, verdict)
        elif finding.severity == "warning" and finding.code != "broadcast":
            _judge_warning(program, finding, rng, verdict)
    _judge_types(findings, runs, verdict)
    flagged = {f.line for f in findings if f.severity != "note"}
    for line in program.planted:
        if any(run.failed_at[-1:] == (line,) for run in runs):
            always = not any(seen[0] == line for run in runs for seen in run.seen)
            kind = "faults at every size" if always else "faults at some sizes"
            verdict.counts[kind] += 1
            verdict.counts[f"{kind}, caught"] += line in flagged
    return verdict


def _draw(program, rng, count, **fixed):
    axes = program.family.axes
    return [{axis: rng.choice(_CHOICES[axis]) for axis in axes} | fixed for _ in range(count)]


def _runs(program, sizes):
    return [program.run(one, mode) for one in sizes for mode in program.modes]


def _fails(run, line):
    return line in run.failed_at


def _passes(run, line):
    """Whether the run got through the line, and never failed there."""
    return run.visited[line] > 0 and not _fails(run, line)


def _judge_error(program, finding, runs, rng, verdict):
    """In some mode the line fails whenever it is reached, and some sizes reach it."""
    verdict.counts["errors"] += 1
    line = finding.line
    runs = [*runs, *_runs(program, _draw(program, rng, _SEARCHED_SIZES // 6))]
    if not any(_fails(run, line) for run in runs):
        runs += _runs(program, _draw(program, rng, _SEARCHED_SIZES))
    failing = {run.mode for run in runs if _fails(run, line)}
    # In a loop, the claim is about one round; a run may leave before it.
    rounds = min((run.visited[line] for run in runs if _fails(run, line)), default=1)
    passing = {run.mode: run for run in runs if _passes(run, line) and run.visited[line] >= rounds}
    if passing and not failing - set(passing):
        run = next(iter(passing.values()))
        verdict.faults.append(("error", line, f"{finding.message}; but it runs at {run.sizes}"))
    elif not failing:
        verdict.counts["errors behind an earlier failure"] += 1


def _judge_warning(program, finding, rng, verdict):
    verdict.counts["warnings"] += 1
    stated = next(filter(None, map(_WITNESS.match, finding.details)), None)
    pairs = re.findall(r"(\w+)=(\d+)", stated[1]) if stated else []
    witness = {name: int(value) for name, value in pairs}
    trials = [sizes | witness for sizes in program.family.trials]
    runs = _runs(program, trials)
    if not any(_fails(run, finding.line) for run in runs):
        runs += _runs(program, _draw(program, rng, _SEARCHED_SIZES, **witness))
    if any(_fails(run, finding.line) for run in runs):
        return
    survived = {run.mode for run in runs if _passes(run, finding.line) or not run.error}
    if survived == set(program.modes):
        evidence = f"{finding.message}; but it runs with {witness}"
        verdict.faults.append(("warning", finding.line, evidence))
    else:
        verdict.counts["warnings whose witness fails on another line"] += 1


def _judge_detached(finding, runs, verdict):
    verdict.counts["warnings"] += 1
    if any(run.result.requires_grad for run in runs if not run.error):
        verdict.faults.append(("warning", finding.line, f"{finding.message}; but it has a graph"))


def _judge_types(findings, runs, verdict):
    notes = {finding.line: finding for finding in findings if finding.revealed}
    wrong = {}
    for run in runs:
        for line, shape, dtype in run.seen:
            note = notes.get(line)
            if note and _applies(note, run.sizes) and not _is_true(note, shape, dtype, run.sizes):
                real = f"{dtype}{list(shape)} at {run.sizes}"
                wrong.setdefault(line, f"{note.message} {' '.join(note.details)}; but it is {real}")
    verdict.faults += [("type", line, wrong[line]) for line in sorted(wrong)[:1]]
    for line in {seen[0] for run in runs for seen in run.seen}:
        text = notes[line].message if line in notes else "unknown"
        verdict.counts["types"] += 1
        verdict.counts["types with a known shape"] += not _VAGUE.search(text)
        verdict.counts["types that state an assumption"] += line in notes and bool(
            notes[line].details
        )


def _applies(note, sizes):
    """After `squeeze()` and the like, a note says for which sizes it speaks."""
    stated = (d.removeprefix("assuming ") for d in note.details if d.startswith("assuming "))
    try:
        return all(eval(condition, dict(sizes)) for condition in stated)
    except ZeroDivisionError:
        return False


def _is_true(note, shape, dtype, sizes):
    revealed = note.revealed
    if revealed.dtype not in (None, dtype):
        return False
    if revealed.shape is None:
        return True
    claimed = [eval(n, dict(sizes)) if isinstance(n, str) else n for n in revealed.shape]
    return len(claimed) == len(shape) and all(
        size in (None, real) for size, real in zip(claimed, shape, strict=True)
    )
