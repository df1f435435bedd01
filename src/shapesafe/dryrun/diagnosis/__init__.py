"""From an exception in a session to a finding at the user's line."""

from shapesafe.dryrun.diagnosis.backward import at_forward_line
from shapesafe.dryrun.diagnosis.exceptions import Diagnosis, Failure, Kind, frames_of
from shapesafe.dryrun.diagnosis.findings import as_finding
from shapesafe.dryrun.session import Session

__all__ = ["Failure", "Kind", "as_finding", "diagnose", "frames_of"]


def diagnose(error: BaseException, session: Session) -> Failure:
    """Say what went wrong, where, and whether it proves anything. Call it within the session."""
    fault = session.fault if session.fault and session.fault.error is error else None
    if fault is not None and fault.problem is not None:
        return Failure(fault.problem)
    if fault is None:
        return Diagnosis(error, session).failure()
    with fault.as_it_was():
        return at_forward_line(Diagnosis(error, session).failure(), fault, session)
