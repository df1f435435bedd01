"""Decides which failures become findings, and keeps one for each fault."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Final, TypeAlias

from shapesafe.spec.conditions import Condition, all_of, negate
from shapesafe.spec.facts import Facts
from shapesafe.spec.findings import Code, Finding, Severity, callers_of
from shapesafe.spec.sizes import Size
from shapesafe.spec.witness import Witness, find_failure, find_success, phrase, witness_text
from shapesafe.static.objects.definitions import Instance
from shapesafe.static.objects.heap import Location
from shapesafe.static.objects.truths import (
    Flag,
    Test,
    WhyUndecided,
    describe_test,
    opposite,
    uncertainty_of,
)
from shapesafe.static.reporting.observations import Priority
from shapesafe.static.reporting.wording import construction, details_of
from shapesafe.static.state.frames import Frame
from shapesafe.static.state.state import State

_MAX_ERRORS_PER_PLACE: Final = 3

_Case: TypeAlias = tuple[frozenset[Test], str]
"""What a run had assumed when a line failed, and the message."""


@dataclass(frozen=True)
class _Draft:
    place: Location
    code: Code
    message: str
    details: tuple[str, ...]

    def finding(self, severity: Severity, suffix: str = "", *more: str) -> Finding:
        details = (*more, *self.details)
        return self.place.source.finding(
            self.place.node, severity, self.code, self.message + suffix, details
        )


@dataclass(frozen=True)
class _Requirement:
    """A line that works only where `needs` holds."""

    draft: _Draft
    needs: Condition
    facts: Facts


@dataclass
class RunContext:
    """One pass from an entry point."""

    premise: Test | None = None
    """What this pass assumes, if it repeats one that lost a shape where two paths met."""
    instance: Instance | None = None
    priority: Priority | None = Priority.OWN
    axes: set[Size] = field(default_factory=set)
    """Those of this call's own arguments."""
    is_modular: bool = False
    """Whether annotated callees are taken at their word, as another run has followed them."""
    fixes: list[Condition] = field(default_factory=list)
    """Axes that the model fixes, which may settle a requirement that came before them."""
    undecided: list[_Requirement] = field(default_factory=list)
    variant: str | None = None
    """As for an `EntryPoint`."""
    errors: list[Finding] = field(default_factory=list)
    """The errors that this run, or one of its repeats, was the first to find."""
    held: list[Callable[[], None]] = field(default_factory=list)
    """Adds each finding from a provisional branch, unless a loop takes it back first."""
    dead_ends: tuple[frozenset[Test], ...] = ()
    """The turns on which the sizes of the premise have failed, and so reach no later line."""


def users_frame(m: State) -> Frame | None:
    """The innermost frame within the checked paths."""
    frame: Frame | None = m.frame
    while frame and not (frame.module.is_checked and frame.node):
        frame = frame.parent
    return frame


class Reporter:
    """Collects the findings of one file's analysis."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.run = RunContext()
        self.attempts = 0
        """Counts the attempts to report anything."""
        self.failures = 0
        """Counts the operations that were sure to fail, whether or not that was reported."""
        self._errors: dict[ast.AST, dict[str, Finding]] = {}
        self._warnings: dict[tuple[ast.AST, Code], Finding] = {}
        self._unconfirmed: set[tuple[ast.AST, Code]] = set()
        """The warnings whose condition may be only where we could see the failure."""
        self.passed: set[ast.AST] = set()
        """The operations that worked on known shapes in some run."""
        self._failed_under: dict[ast.AST, list[_Case]] = {}

    @property
    def findings(self) -> list[Finding]:
        errors = [finding for at in self._errors.values() for finding in at.values()]
        return errors + [
            self._warning(*key) for key in self._warnings if key[0] not in self._errors
        ]

    def _warning(self, node: ast.AST, code: Code) -> Finding:
        warning = self._warnings[node, code]
        if (node, code) in self._unconfirmed and node not in self.passed:
            return replace(warning, message=f"{warning.message}, and perhaps for other sizes too")
        return warning

    def error(self, code: Code, message: str) -> None:
        """Report that the operation in progress fails for every input that takes this path."""
        m = self._state
        m.possible_raises += 1
        self.failures += 1
        self.attempts += 1
        if m.modes.is_quiet or m.path.is_suspect or not _is_reachable(m):
            return
        if (draft := self._draft(code, message)) is None:
            return
        premise = self.run.premise
        assumed = frozenset([*([premise] if premise else []), *m.log.guesses])
        turns = assumed.union(turn.test for turn in m.path.branches)
        earlier = self._failed_under.setdefault(draft.place.node, [])
        earlier.append((assumed, message))
        if not assumed and m.path.is_provisional:
            self.run.held.append(partial(self._add_error, draft))
        elif not assumed or _covers_all(earlier):
            self._add_error(draft)
        elif (
            m.path.is_vague
            or m.path.is_provisional
            or any(end <= turns for end in self.run.dead_ends)
        ):
            return
        elif not isinstance(premise, Flag):
            sizes = all_of(
                *sorted((test for test in assumed if not isinstance(test, Flag)), key=str)
            )
            if witness := find_success(m.path.facts, sizes):
                words = f"; it fails when {sizes}"
                if (short := phrase(Facts(), negate(sizes))).startswith("not when"):
                    words = f"; this works, but {short}"
                elif (draft.place.node, code) not in self._warnings:
                    self._unconfirmed.add((draft.place.node, code))
                self._add_warning(draft, words, f"for example with {witness_text(witness)}")
                if premise is not None and draft.place.node not in self._errors:
                    self.run.dead_ends += (turns,)
        elif premise.identity is getattr(m.modes.training, "identity", None):
            if draft.place.node not in self._errors:
                self._add_error(draft, f", when {describe_test(premise)}")
        else:
            self._add_warning(draft, f"; this fails when {describe_test(premise)}")

    def unless(self, needs: Condition, code: Code, message: str) -> None:
        """Note that the operation in progress works only for sizes that meet the condition."""
        m = self._state
        if m.modes.is_quiet or m.path.is_vague or m.path.is_suspect or m.path.is_provisional:
            return
        if draft := self._draft(code, message):
            self.run.undecided.append(_Requirement(draft, needs, m.path.facts))

    def warning(self, code: Code, message: str, when: Condition) -> bool:
        """Whether it became a finding."""
        m = self._state
        if m.modes.is_quiet or m.path.is_vague or not _is_reachable(m):
            return False
        witness = {} if m.path.decide(when) else find_success(m.path.facts, when)
        if witness is None or (draft := self._draft(code, message)) is None:
            return False
        example = [f"for example with {self._example(witness)}"] if witness else []
        if m.path.is_provisional:
            self.run.held.append(partial(self._add_warning, draft, "", *example))
            return False
        self._add_warning(draft, "", *example)
        return True

    def at(self, place: Location, severity: Severity, code: Code, message: str) -> None:
        """Report a finding that holds on every path."""
        draft = _Draft(place, code, message, ())
        (self._add_error if severity == "error" else self._add_warning)(draft)

    def finish_run(self) -> None:
        """Turn each undecided requirement for which some sizes fail into a warning."""
        while self.run.held:
            self.run.held.pop(0)()
        for undecided in self.run.undecided:
            draft, facts = undecided.draft, undecided.facts
            if (draft.place.node, draft.code) in self._warnings:
                continue
            for fix in self.run.fixes:
                facts = facts.assume(fix) or facts
            if facts.decide(undecided.needs) is not None:
                continue
            if witness := find_failure(facts, undecided.needs):
                words = phrase(facts, undecided.needs)
                joint = "; this works, but " if words.startswith("not") else "; this works "
                self._add_warning(draft, joint + words, f"fails with {self._example(witness)}")

    def _example(self, witness: Witness) -> str:
        """Describe failing sizes, together with those that this run assumes."""
        if self.run.premise and not isinstance(self.run.premise, Flag):
            witness = {**(find_success(Facts(), self.run.premise) or {}), **witness}
        return witness_text(witness)

    def _draft(self, code: Code, message: str) -> _Draft | None:
        m = self._state
        frame = users_frame(m)
        if frame is None or frame.node is None:
            return None
        source, facts = frame.module.source, m.path.facts
        details = details_of(frame, facts, self.run.instance, m.log.called)
        if inner := _library_frame(m, frame):
            details.append(inner)
        details += m.log.moments
        if (instance := self.run.instance) and instance.made:
            details.append(f"for {construction(instance, facts, source)}")
        return _Draft(Location(source, frame.node), code, message, tuple(details))

    def _add_error(self, draft: _Draft, suffix: str = "") -> None:
        if self.run.variant:
            return self._add_warning(draft, suffix)
        here = self._errors.setdefault(draft.place.node, {})
        callers = callers_of(draft.details)
        if "" in here or len(here) >= _MAX_ERRORS_PER_PLACE:
            return
        if not callers:  # a fault in the function itself is not told again for each caller
            here.clear()
        finding = draft.finding("error", suffix)
        if all(other.message != finding.message for other in here.values()):
            here.setdefault(callers, finding)
            self.run.errors.append(finding)
        return None

    def demote(self, error: Finding, suffix: str) -> None:
        """Make a warning of an error."""
        for node, here in list(self._errors.items()):
            if error in here.values():
                warning = replace(error, severity="warning", message=error.message + suffix)
                self._warnings[node, error.code] = warning
                self._errors[node] = {key: one for key, one in here.items() if one != error}
                if not self._errors[node]:
                    del self._errors[node]

    def _add_warning(self, draft: _Draft, suffix: str = "", *more: str) -> None:
        key = (draft.place.node, draft.code)
        if self.run.variant:
            suffix += f"{',' if suffix else '; this fails'} {self.run.variant}"
        self._warnings.setdefault(key, draft.finding("warning", suffix, *more))


def _covers_all(cases: list[_Case]) -> bool:
    """Whether these failures mean failing always, as none of a run's assumptions mattered."""
    lone = {test for assumed, _ in cases if len(assumed) == 1 for test in assumed}
    if any(opposite(test) in lone for test in lone):
        return True
    alike = [assumed for assumed, message in cases if message == cases[-1][1]]
    for assumed in alike:
        differences = [other - assumed for other in alike]
        if all({opposite(test)} in differences for test in assumed):
            return True
    return False


def _is_reachable(m: State) -> bool:
    """Whether some sizes take the turns that this path took."""
    tests = [
        turn.test for turn in m.path.branches if uncertainty_of(turn.test) is WhyUndecided.CHOSEN
    ]
    sizes = all_of(*(test for test in tests if not isinstance(test, Flag)))
    return sizes is True or find_success(m.path.facts, sizes) is not None


def _library_frame(m: State, user: Frame) -> str | None:
    """Where in an installed package's source the failure lies, if it does."""
    frame: Frame | None = m.frame
    while frame and frame is not user:
        if frame.node and not frame.module.is_stub:
            source = frame.module.source
            return f"inside {frame.module.name}, {source.place(frame.node.lineno)}"
        frame = frame.parent
    return None
