"""Dry runs: the user's code on tensors that hold no data.

`model/` is preflight, and `script/` is `shapesafe run`. The names here are loaded on first use, as
the process that starts a script's run has no need of torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["PreflightError", "Report", "preflight", "preflight_batch", "rehearse"]

if TYPE_CHECKING:
    from shapesafe.dryrun.model.api import preflight, preflight_batch
    from shapesafe.dryrun.model.report import PreflightError, Report

    rehearse = preflight_batch
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "report" if name in ("PreflightError", "Report") else "api"
        name = "preflight_batch" if name == "rehearse" else name  # its name in 0.1
        return getattr(import_module(f"{__name__}.model.{module}"), name)
