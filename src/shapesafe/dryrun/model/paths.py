"""Runs data-dependent code each way that it can go, and says what that proves."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Final

from shapesafe.dryrun.diagnosis import Failure, Kind
from shapesafe.dryrun.fake.guesses import Guess, Guesses, Path
from shapesafe.dryrun.model.plan import Attempt, Plan, Trial
from shapesafe.dryrun.model.step import attempt as run_once
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.syntax import only_refuses

MOST_PATHS: Final = 16
_SMALL_COUNTS: Final = (2, 1)


@dataclass(frozen=True)
class Exploration:
    attempts: list[Attempt]
    shown: Attempt
    """The one whose layers, sizes and memory the report gives."""
    failure: Failure | None

    @property
    def is_undecided(self) -> bool:
        return self.failure is not None and self.failure.kind is Kind.UNDECIDED

    @property
    def passes(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.failure is None]


def explore(plan: Plan, trial: Trial) -> Exploration:
    pending, attempts = deque([Path()]), list[Attempt]()
    while pending and len(attempts) < MOST_PATHS:
        path = pending.popleft()
        latest = run_once(plan, replace(trial, path=path))
        if _dropped_every_layer(latest) and any(other.failure is None for other in attempts):
            continue
        attempts.append(latest)
        failure = None if _is_ruled_out(latest) else latest.failure
        if failure and (not _guess(latest.guesses) or failure.kind is Kind.UNDECIDED):
            return Exploration(attempts, latest, failure)
        pending.extend(_other_paths(latest.guesses))
        is_usual = path.count is None and not path.alternate
        if is_usual and _refuses_a_size(latest) and not _is_ruled_out(latest):
            pending.extend(Path(path.answers, count=count) for count in _SMALL_COUNTS)

    # An `assert` on values says that the data never takes that path.
    live = [attempt for attempt in attempts if not _is_ruled_out(attempt)] or attempts
    live = _without_refused_sizes(live) or live
    failed = [(attempt, attempt.failure) for attempt in live if attempt.failure]
    if len(failed) == len(live) and not pending and _is_one_fault(live):
        return Exploration(attempts, *failed[0])
    shown = next((attempt for attempt in live if attempt.failure is None), live[0])
    return Exploration(attempts, shown, _undecided(live, unfinished=bool(pending)))


def _dropped_every_layer(attempt: Attempt) -> bool:
    """Whether the loss was cut off only because every random draw was guessed to be low."""
    guesses, failure = attempt.guesses, attempt.failure
    return guesses.path.alternate and guesses.draws > 1 and bool(failure and failure.is_cut_off)


def _other_paths(guesses: Guesses) -> list[Path]:
    path, others = guesses.path, []
    answers, forced = path.answers, dict(path.answers)
    for branch, (answer, _) in guesses.branches.items():
        if branch not in forced:
            others.append(replace(path, answers=(*answers, (branch, not answer))))
            answers = (*answers, (branch, answer))
    if (guesses.numbers or guesses.draws) and not path.alternate and path.count is None:
        others.append(Path(answers, alternate=True))
    return others


def _guess(guesses: Guesses) -> Guess | None:
    """The last thing guessed, which is the likeliest cause of what followed."""
    if guesses.latest is not None:
        return Guess(guesses.latest, "a branch on a tensor's value")
    return guesses.numbers[-1] if guesses.numbers else guesses.unfollowed


def _is_ruled_out(attempt: Attempt) -> bool:
    """Whether a guessed branch led straight to a refusal."""
    failure, test = attempt.failure, attempt.guesses.latest
    if failure is None or test is None or failure.raised_at is None:
        return False
    is_at_once = failure.is_raised and attempt.ends_on_a_branch
    return is_at_once or only_refuses(test, failure.raised_at)


def _refuses_a_size(attempt: Attempt) -> bool:
    return bool(attempt.failure and attempt.failure.is_raised and attempt.guesses.numbers)


def _without_refused_sizes(attempts: list[Attempt]) -> list[Attempt]:
    """Drop each attempt that a check of the program's refused, if other guessed sizes pass it."""

    def is_passed_by(refused: Attempt, other: Attempt) -> bool:
        path = other.guesses.path
        is_alike = (
            refused.failure and other.failure and other.failure.place == refused.failure.place
        )
        return path.count is not None and other.operators >= refused.operators and not is_alike

    return [
        attempt
        for attempt in attempts
        if not (_refuses_a_size(attempt) and any(is_passed_by(attempt, o) for o in attempts))
    ]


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
    # One guess at a size cannot show that the size had no part in it.
    counts = {(a.guesses.path.count, a.guesses.path.alternate) for a in attempts}
    return len(faults) == 1 and (len(counts) > 1 or attempts[0].guesses.path.count is None)


def _undecided(attempts: list[Attempt], unfinished: bool) -> Failure | None:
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
