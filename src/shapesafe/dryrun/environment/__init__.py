"""Everything that a session changes in the process, as one table."""

import torch

from shapesafe.dryrun.environment import (
    backward,
    cuda,
    foreach,
    hooks,
    layers,
    loading,
    operators,
    profiler,
    transformers,
)
from shapesafe.dryrun.environment.patches import Patch, Row, Table, entered
from shapesafe.dryrun.fake.devices import is_accelerator, shown
from shapesafe.torch_compat import dryrun as internals

__all__ = ["Patch", "Row", "Table", "entered", "standard_table"]


def standard_table(target: torch.device) -> Table:
    """Return the patches of every session. `target` is the stand-in for the device to train on."""
    return {
        "compilation": [lambda machine: internals.eager()],
        "profiler": [profiler.paused],
        "cuda": cuda.rows(shown(target)) if is_accelerator(target) else [],
        "loading": loading.ROWS,
        "layers": layers.ROWS,
        "transformers": transformers.ROWS,
        "backward": backward.ROWS,
        "modules": [hooks.module_events],
        "optimizers": [hooks.optimizer_events, *foreach.ROWS],
        "operators": [operators.intercepted],
    }
