"""Moves a failure of the backward pass to the forward line that made the failing node."""

from dataclasses import replace
from itertools import takewhile

from shapesafe.dryrun.diagnosis.exceptions import Failure, Kind, frames_of, headline
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.machine import Fault
from shapesafe.dryrun.problems import Exhibit, Problem, expression_at
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import blamed_site


def at_forward_line(failure: Failure, fault: Fault, session: Session) -> Failure:
    """Leave it where it is if the user's own code raised it, in a hook or a custom Function."""
    error, backward = fault.error, fault.backward
    if backward is None or backward.node is None:
        return failure
    within = takewhile(lambda pair: pair[0].f_code.co_name != "run_backward", frames_of(error))
    moment = session.moments[session.moment_of(backward.node)]
    if blamed_site(site for _, site in within) is not None:
        return failure
    site = moment.site or backward.site
    actor, module = expression_at(site) or "this line", session.tree.name(moment.module)
    if failure.kind is Kind.UNDECIDED:
        return replace(failure, problem=replace(failure.problem, site=site))
    start = backward.site
    notes = (f"the backward pass began on {start.seen_from(site.file)}",) if start and site else ()
    if "a second time" in str(error):
        text = f"the graph of {actor} was freed by an earlier backward pass, and is used again"
        advice = (
            "A tensor kept from an earlier step needs .detach(), "
            "and a loss function must not call .backward() itself."
        )
        return Failure(Problem(site, "grad", text, module, notes=(*notes, advice)))
    message = headline(error) if isinstance(error, Refusal) else f"fails: {headline(error)}"
    exhibits = tuple(Exhibit(f"tensor {n}", t.spec) for n, t in enumerate(fault.operands[:4], 1))
    code = failure.problem.code if isinstance(error, Refusal) else "grad"
    text = f"the backward pass of {actor} {message}"
    return Failure(Problem(site, code, text, module, exhibits, notes))
