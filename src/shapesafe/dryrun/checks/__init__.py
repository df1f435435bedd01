"""One listener for each check. A check reports a problem, or explains an exception."""

from shapesafe.dryrun.checks.annotations import Annotations
from shapesafe.dryrun.checks.broadcasts import Broadcasts
from shapesafe.dryrun.checks.cut_off_loss import CutOffLoss
from shapesafe.dryrun.checks.in_place_writes import InPlaceWrites
from shapesafe.dryrun.checks.late_parameters import LateParameters
from shapesafe.dryrun.checks.mps_dtypes import device_checks
from shapesafe.dryrun.checks.unregistered_parameters import UnregisteredParameters
from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.session import Session


def all_checks(session: Session) -> list[Listener]:
    """Return every check with its defaults, for `session.listening`."""
    return [
        Annotations(session),
        Broadcasts(session),
        CutOffLoss(session),
        InPlaceWrites(session),
        LateParameters(session),
        UnregisteredParameters(session),
        *device_checks(session),
    ]
