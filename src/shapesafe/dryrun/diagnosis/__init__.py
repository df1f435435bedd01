"""From an exception in a session to a finding at the user's line."""

from shapesafe.dryrun.diagnosis.backward import at_forward_line
from shapesafe.dryrun.diagnosis.exceptions import Diagnosis, Failure, Kind, frames_of
from shapesafe.dryrun.diagnosis.findings import as_finding
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Site
from shapesafe.spec.findings import Finding

__all__ = ["Failure", "Kind", "as_finding", "diagnose", "finding_of", "frames_of"]


def diagnose(error: BaseException, session: Session) -> Failure:
    """Say what went wrong, where, and whether it proves anything. Call it within the session."""
    fault = session.fault if session.fault and session.fault.error is error else None
    if fault is not None and fault.problem is not None:
        return Failure(fault.problem)
    failure = Diagnosis(error, session).failure()
    return failure if fault is None else at_forward_line(failure, fault, session)


def finding_of(failure: Failure, home: Site) -> Finding:
    """`home` takes the blame when no line of the user's was on the stack."""
    return as_finding(
        failure.problem, "warning" if failure.kind is Kind.UNDECIDED else "error", home
    )
