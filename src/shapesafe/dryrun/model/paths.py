"""Runs data-dependent code each way that it can go, and says what that proves."""

import ast
import linecache
import re
from collections import deque
from dataclasses import dataclass, replace
from typing import Final

from shapesafe.dryrun.diagnosis import Failure, Kind
from shapesafe.dryrun.fake.guesses import Guess, Guesses, Path
from shapesafe.dryrun.model.plan import Attempt, Plan, Trial
from shapesafe.dryrun.model.step import attempt as run_once
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.sites import Site

MOST_PATHS: Final = 16
_GUARD_LINES: Final = 5
_RAISES: Final = re.compile(r"raise\b|assert False|torch\._assert\(False|(sys\.)?exit\(")


@dataclass(frozen=True)
class Verdict:
    attempts: list[Attempt]
    shown: Attempt
    """The one that speaks for all."""
    failure: Failure | None

    @property
    def is_undecided(self) -> bool:
        return self.failure is not None and self.failure.kind is Kind.UNDECIDED

    @property
    def passes(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.failure is None]


def explore(plan: Plan, trial: Trial) -> Verdict:
    pending, attempts = deque([Path()]), list[Attempt]()
    while pending and len(attempts) < MOST_PATHS:
        path = pending.popleft()
        latest = run_once(plan, replace(trial, path=path))
        if _dropped_every_layer(latest) and any(other.failure is None for other in attempts):
            continue
        attempts.append(latest)
        failure = None if _is_ruled_out(latest) else latest.failure
        if failure and (not _guess(latest.guesses) or failure.kind is Kind.UNDECIDED):
            return Verdict(attempts, latest, failure)
        pending.extend(_other_paths(latest.guesses))

    # An `assert` on values says that the data never takes that path.
    live = [attempt for attempt in attempts if not _is_ruled_out(attempt)] or attempts
    failed = [(attempt, attempt.failure) for attempt in live if attempt.failure]
    if len(failed) == len(live) and not pending and _is_one_fault(live):
        return Verdict(attempts, *failed[0])
    shown = next((attempt for attempt in live if attempt.failure is None), live[0])
    return Verdict(attempts, shown, _doubt(live, unfinished=bool(pending)))


def _dropped_every_layer(attempt: Attempt) -> bool:
    """All draws are low at once, which real ones as good as never are."""
    guesses, failure = attempt.guesses, attempt.failure
    return guesses.path.alternate and guesses.draws > 1 and bool(failure and failure.is_cut_off)


def _other_paths(guesses: Guesses) -> list[Path]:
    path, others = guesses.path, []
    answers, forced = path.answers, dict(path.answers)
    for branch, (answer, _) in guesses.branches.items():
        if branch not in forced:
            others.append(Path((*answers, (branch, not answer)), path.alternate))
            answers = (*answers, (branch, answer))
    if (guesses.numbers or guesses.draws) and not path.alternate:
        others.append(Path(answers, alternate=True))
    return others


def _guess(guesses: Guesses) -> Guess | None:
    """The last thing guessed, which is the likeliest cause of what followed."""
    if guesses.latest is not None:
        return Guess(guesses.latest, "a branch on a tensor's value")
    return guesses.numbers[-1] if guesses.numbers else guesses.unfollowed


def _is_ruled_out(attempt: Attempt) -> bool:
    failure, test = attempt.failure, attempt.guesses.latest
    raised = failure.raised_at if failure else None
    if failure is None or test is None or raised is None or raised.code is not test.code:
        return False
    is_near = abs(raised.line - test.line) <= _GUARD_LINES
    return (is_near and failure.kind is Kind.GUARD) or _is_on_the_way_out(test, raised)


def _is_on_the_way_out(test: Site, failed: Site) -> bool:
    """Whether it failed within an `if` that only reports bad data, and then raises."""
    try:
        tree = ast.parse("".join(linecache.getlines(test.file)))
    except SyntaxError:  # The file was edited since it was imported.
        return False
    return any(
        node.lineno <= test.line < failed.line <= (node.body[-1].end_lineno or 0)
        and test.line < node.body[0].lineno
        and _RAISES.match(ast.unparse(node.body[-1]))
        for node in ast.walk(tree)
        if isinstance(node, ast.If)
    )


def _is_one_fault(attempts: list[Attempt]) -> bool:
    """Whether every path fails alike, so that the guesses had no part in it."""
    faults = set()
    for attempt in attempts:
        failure, guesses = attempt.failure, attempt.guesses
        if failure is None or _is_ruled_out(attempt):
            return False
        if not failure.from_torch and (guesses.numbers or guesses.unfollowed):
            return False
        faults.add((failure.problem.site, failure.cause or failure.problem.text))
    return len(faults) == 1


def _doubt(attempts: list[Attempt], unfinished: bool) -> Failure | None:
    def undecided(guess: Guess, text: str, *notes: str) -> Failure:
        return Failure(Problem(guess.site, "inconclusive", text, notes=notes), Kind.UNDECIDED)

    for attempt in attempts:
        if attempt.failure and (guess := _guess(attempt.guesses)):
            problem = attempt.failure.problem
            here = guess.site.file if guess.site else ""
            where = f" on {problem.site.seen_from(here)}" if problem.site else ""
            text = f"the outcome depends on {guess.subject}, which is not known without data"
            return undecided(guess, f"{text}; with one guess, {problem.text}{where}")
    for guesses in (attempt.guesses for attempt in attempts):
        if guess := guesses.unfollowed:
            text = f"the code may branch on {guess.subject}, which is not known without data"
            return undecided(
                guess, text, "Keep it a tensor, or use .item(), which can be followed."
            )
        if unfinished and (guess := _guess(guesses)):
            return undecided(guess, f"tensors' values choose among more than {MOST_PATHS} paths")
    return None
