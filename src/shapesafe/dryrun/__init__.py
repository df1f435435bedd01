"""Dry runs: the user's code on tensors that hold no data. `model/` is preflight."""

from shapesafe.dryrun.model.api import preflight, preflight_batch
from shapesafe.dryrun.model.report import PreflightError, Report

rehearse = preflight_batch  # its name in 0.1

__all__ = ["PreflightError", "Report", "preflight", "preflight_batch", "rehearse"]
