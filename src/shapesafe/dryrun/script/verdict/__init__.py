"""Decides whether an exception that ended a script would end the real run too."""

from shapesafe.dryrun.script.verdict.dependence import Dependence
from shapesafe.dryrun.script.verdict.failure import Verdict
from shapesafe.dryrun.script.verdict.limits import Limits

__all__ = ["Dependence", "Limits", "Verdict"]
