"""Dry runs: the user's code on tensors that hold no data. `model/` is preflight."""

from shapesafe.dryrun.model.api import preflight, rehearse
from shapesafe.dryrun.model.report import PreflightError, Report

__all__ = ["PreflightError", "Report", "preflight", "rehearse"]
