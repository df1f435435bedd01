"""Decides which runs to make, and gathers what they show into a report."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from shapesafe.dryrun.diagnosis import Failure, Kind
from shapesafe.dryrun.diagnosis.findings import as_finding, spell_type
from shapesafe.dryrun.model.batches import Batch
from shapesafe.dryrun.model.examples import Examples
from shapesafe.dryrun.model.gpu_memory import shortages
from shapesafe.dryrun.model.inputs import InputError
from shapesafe.dryrun.model.paths import Exploration, explore
from shapesafe.dryrun.model.plan import Attempt, Phase, Plan, Trial
from shapesafe.dryrun.model.report import Layer, Report
from shapesafe.dryrun.model.sizing import Search
from shapesafe.dryrun.model.step import attempt
from shapesafe.dryrun.model.unreached import is_used_later, unreached
from shapesafe.dryrun.model.variation import Variation
from shapesafe.dryrun.problems import Problem
from shapesafe.dryrun.sites import Site
from shapesafe.spec.findings import Finding, Severity
from shapesafe.spec.shapes import is_batch_axis

_WHEN = {
    Phase.UPDATE: "in the optimizer's step, ",
    Phase.SECOND_STEP: "in the second step, ",
    Phase.EVAL: "in eval mode, ",
}


class Runs:
    def __init__(self, plan: Plan, default_site: Site) -> None:
        """A finding goes to `default_site` if no line of the user's is on the stack."""
        self._plan, self._default_site = plan, default_site
        self._findings: list[Finding] = []
        self._left_out = plan.inputs.left_out
        self._others: list[Attempt] = []
        """Runs at other sizes."""

    def everything(self) -> Report:
        verdict = self._first_run(Phase.ALL)
        if verdict.failure is None:
            self._vary(verdict.shown)
            self._try_left_out(verdict.shown)
        return self._report(verdict)

    def once(self, phases: Phase) -> Report:
        return self._report(self._first_run(phases))

    def _first_run(self, phases: Phase) -> Exploration:
        plan = self._plan
        verdict = explore(plan, Trial(plan.inputs.first, phases))
        is_searched = False
        while (failure := verdict.failure) is not None:
            choice, phase = verdict.shown.trial.choice, verdict.shown.phase
            if failure.sent_to_cpu and not plan.cpu_is_fallback:
                plan.cpu_is_fallback = True
                self._add(_fallback(failure.sent_to_cpu, plan), "warning", verdict.shown)
            elif phase is Phase.SECOND_STEP and not verdict.is_undecided:
                # The user's loop may reset the model between steps, so this proves nothing.
                self._add(_in_phase(failure.problem, verdict.shown), "warning", verdict.shown)
                phases &= ~Phase.SECOND_STEP
            elif not is_searched and self._can_search(verdict):
                is_searched = True
                choice = Search(plan, verdict.shown).best()
                if choice == verdict.shown.trial.choice:
                    break
            else:
                break
            verdict = explore(plan, Trial(choice, phases))
        return verdict

    def _vary(self, first: Attempt) -> None:
        self._plan.subject.contracts.stop_watching_if_none()
        variation, seen = Variation(self._plan, first), set()
        for limit in variation.limits():
            problem, witness = limit.failure.problem, limit.witness
            if (problem.site, limit.condition) in seen:
                continue
            seen.add((problem.site, limit.condition))
            kept = [n for n, size in witness.sizes.items() if size != first.sizes[n]]
            problem = replace(
                problem, text=f"{_in_phase(problem, witness).text}; {limit.condition}"
            )
            self._add(problem, "warning", witness, self._same_failure(witness, kept))
        self._others = variation.passes

    def _try_left_out(self, first: Attempt) -> None:
        """Make from its annotations the optional inputs that a real batch lacks."""
        if not (self._left_out and isinstance(self._plan.inputs, Batch)):
            return
        try:
            inputs = Examples(self._plan.subject, first.sizes)
        except InputError:  # Some input has no annotation.
            return
        if inputs.chosen or set(self._left_out) <= set(inputs.left_out):
            return
        plan = replace(self._plan, inputs=inputs)
        choice = replace(inputs.first, optional=True)
        verdict = explore(plan, Trial(choice, Phase.FORWARD | Phase.BACKWARD))
        self._plan.attempts = plan.attempts
        if (failure := verdict.failure) is None or failure.kind is Kind.FAULT:
            self._left_out = [name for name in self._left_out if name in inputs.left_out]
        if failure is not None and failure.kind is Kind.FAULT:
            text = f"{failure.problem.text}; this works, but not with its optional inputs"
            self._add(replace(failure.problem, text=text), "warning", verdict.shown)

    def _can_search(self, verdict: Exploration) -> bool:
        inputs = self._plan.inputs
        failures = [attempt.failure for attempt in verdict.attempts if attempt.failure]
        has_failed = any(failure.kind is not Kind.UNDECIDED for failure in failures)
        is_open = bool(inputs.chosen or inputs.alternatives)
        return is_open and has_failed and not verdict.passes

    def _report(self, verdict: Exploration) -> Report:
        plan, shown = self._plan, verdict.shown
        if verdict.failure is not None:
            self._add_failure(verdict.failure, verdict)
        else:
            self._add_unreached(verdict)
            for problem, severity in shortages(plan, verdict):
                self._add(problem, severity, shown)
        self._add_broadcasts(shown)
        for problem in shown.warnings:
            self._add(problem, "warning", shown)
        return Report(
            model=type(plan.subject.inner).__name__,
            findings=sorted(self._findings, key=lambda finding: finding.severity != "error"),
            sizes=dict(shown.sizes),
            device=plan.device_name,
            layers=tuple(_layers(shown, self._others)),
            memory=shown.memory,
            runs=plan.attempts,
            left_out=tuple(self._left_out),
        )

    def _add(
        self, problem: Problem, severity: Severity, run: Attempt, other: Attempt | None = None
    ) -> None:
        others = [(other.sizes, other.failure.problem)] if other and other.failure else []
        self._findings.append(as_finding(problem, severity, self._default_site, run.sizes, others))

    def _add_failure(self, failure: Failure, verdict: Exploration) -> None:
        shown, problem = verdict.shown, failure.problem
        if verdict.is_undecided:
            self._add(problem, "warning", shown)
            return
        other = self._same_failure(shown)
        self._others = [other] if other else []
        chosen = [name for name in self._plan.inputs.chosen if not is_batch_axis(name)]
        if chosen and problem.code == "shape":
            note = f"No size that was tried for {', '.join(chosen)} works. If one does, give it."
            problem = replace(problem, notes=(*problem.notes, note))
        self._add(_in_phase(problem, shown), "error", shown, other)

    def _same_failure(self, failed: Attempt, kept: Collection[str] = ()) -> Attempt | None:
        """The same failure at other sizes, which shows which of its sizes are axes."""
        varied = [name for name in self._plan.inputs.varied if name not in kept]
        if not (varied and failed.failure and failed.failure.problem.exhibits):
            return None
        sizes = {name: failed.sizes[name] * factor for factor, name in enumerate(varied, 2)}
        choice, budget = failed.trial.choice.resized(sizes), 8 * failed.operators + 1000
        other = attempt(self._plan, replace(failed.trial, choice=choice, most_operators=budget))
        return other if other.failure and other.failure.place == failed.failure.place else None

    def _add_unreached(self, verdict: Exploration) -> None:
        runs = [*verdict.passes, *self._others]
        misses = [run.missed for run in runs if run.missed is not None]
        always = set.intersection(*map(set, misses)) if misses else set()
        if not always or self._plan.inputs.has_lists or any(run.is_random for run in runs):
            return
        missed = [name for name in misses[0] if name in always]
        if guesses := [guess for run in verdict.passes for guess in run.guesses.numbers]:
            text = (
                f"{guesses[0].subject} is not known without data, and with the values guessed "
                f"{missed[0]} was not used, so it is unchecked"
            )
            self._add(Problem(guesses[0].site, "inconclusive", text), "warning", verdict.shown)
            return
        trial = replace(verdict.shown.trial, phases=Phase.FORWARD, traces_cuts=True)
        subject, cuts = self._plan.subject, attempt(self._plan, trial).cuts
        called = {name for run in runs for name in run.layers}
        missed = [n for n in missed if n in cuts or not is_used_later(subject, n, called)]
        for problem in unreached(subject, missed, cuts):
            self._findings.append(as_finding(problem, "warning", self._default_site))

    def _add_broadcasts(self, first: Attempt) -> None:
        """One that comes and goes with the sizes is a coincidence of sizes."""
        runs = [first, *(run for run in self._others if run.failure is None)]
        varied = self._plan.inputs.varied
        runs = [run for run in runs if all(run.sizes[name] > 1 for name in varied)] or [first]
        for site, problem in runs[0].broadcasts.items():
            if all(site in run.broadcasts for run in runs):
                self._add(problem, "warning", runs[0])


def _in_phase(problem: Problem, run: Attempt) -> Problem:
    return replace(problem, text=_WHEN.get(run.phase, "") + problem.text)


def _fallback(site: Site, plan: Plan) -> Problem:
    text = (
        f"a device variable sends this tensor to the CPU, but the model is on {plan.device_name}; "
        "that works only if the variable names the GPU wherever there is one"
    )
    return Problem(site, "device", text, notes=("Take the device from a tensor: x.device.",))


def _layers(first: Attempt, others: list[Attempt]) -> Iterator[Layer]:
    for name, call in first.layers.items():
        calls = [(run.sizes, run.layers[name]) for run in [first, *others] if name in run.layers]
        calls = [(sizes, c) for sizes, c in calls if len(c.outputs) == len(call.outputs)]
        types = tuple(
            spell_type([(sizes, other.outputs[index]) for sizes, other in calls])
            for index in range(len(call.outputs))
        )
        yield Layer(name, call.kind, types, call.parameters)
