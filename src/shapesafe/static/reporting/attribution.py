"""Finds out which of a scenario's assumptions a failure rests on, by checking without them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Final, TypeAlias

from shapesafe.spec.findings import Finding
from shapesafe.static.project.scenario import Scenario

_Place: TypeAlias = tuple[str, int | None, int, int]
_MAX_CHECKS: Final = 24
_MAX_NAMED: Final = 3


def attribute_failures(
    findings: list[Finding], scenario: Scenario, check: Callable[[Scenario], list[Finding]]
) -> list[Finding]:
    """Return what holds with nothing assumed, and the other findings as warnings that say why."""
    if not (scenario.used and (findings or (scenario.has_options and scenario.has_skipped))):
        return findings
    certain = check(Scenario(scenario.arguments, is_open=True))
    places = set(map(_place, certain))
    conditional = {_place(one): one for one in findings if _place(one) not in places}
    causes: dict[_Place, list[str]] = {place: [] for place in conditional}
    groups = _halves(list(scenario.used), set(conditional))
    for _ in range(_MAX_CHECKS):
        if not groups:
            break
        names, suspects = groups.pop()
        if len(scenario.used) > 1:
            suspects = suspects - set(map(_place, check(Scenario(scenario.arguments, names))))
        if len(names) > 1:
            groups += _halves(names, suspects)
        else:
            for place in suspects:
                causes[place] += names
    # Where both checks find a fault, the one with the defaults has the sizes to show.
    detailed = {(_place(one), one.severity): one for one in reversed(findings)}
    kept = [
        one if one in findings else detailed.get((_place(one), one.severity), one)
        for one in certain
    ]
    return [*dict.fromkeys(kept), *(_demoted(one, causes[at]) for at, one in conditional.items())]


def _halves(names: list[str], places: set[_Place]) -> list[tuple[list[str], set[_Place]]]:
    middle = len(names) // 2
    return [(half, places) for half in (names[middle:], names[:middle]) if half and places]


def _place(finding: Finding) -> _Place:
    return finding.file, finding.cell, finding.line, finding.column


def _demoted(finding: Finding, causes: list[str]) -> Finding:
    named = " and ".join(causes[:_MAX_NAMED]) or "the script's defaults"
    verb = "fails" if finding.severity == "error" else "is so"
    message = f"{finding.message}; this {verb} with {named}"
    return replace(finding, severity="warning", message=message)
