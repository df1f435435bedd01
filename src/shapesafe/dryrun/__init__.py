"""Preflight: a training step on tensors that hold no data."""

from shapesafe.dryrun.api import preflight, rehearse
from shapesafe.dryrun.report import PreflightError, Report

__all__ = ["PreflightError", "Report", "preflight", "rehearse"]
