"""Experiment trackers: each goes on working, and no server gets a run of made-up numbers."""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final


def _wandb(wandb: Any) -> None:
    """Force its disabled mode, since the script's own argument would override WANDB_MODE."""
    init = wandb.init
    wandb.init = functools.wraps(init)(
        lambda *a, **options: init(*a, **options | {"mode": "disabled"})
    )
    wandb.login = lambda *args, **kwargs: True


def _mlflow(service: Any) -> None:
    """Whatever address the script names, it gets a store in the temporary folder."""
    address = f"sqlite:///{Path(tempfile.mkdtemp(), 'mlflow.db').as_posix()}"
    os.environ["MLFLOW_TRACKING_URI"] = address
    service.set_tracking_uri = lambda uri: None
    service._resolve_tracking_uri = lambda tracking_uri=None: address


def _tensorboard(writer: Any) -> None:
    def add_graph(self: object, model: Any, input_to_model: Any = (), *a: Any, **k: Any) -> None:
        """It would trace the model."""
        model(*input_to_model if isinstance(input_to_model, tuple | list) else [input_to_model])

    writer.SummaryWriter.add_graph = add_graph


ADAPTERS: Final[dict[str, Callable[[Any], None]]] = {
    "wandb": _wandb,
    "mlflow.tracking._tracking_service.utils": _mlflow,
    "torch.utils.tensorboard.writer": _tensorboard,
    "tensorboardX.writer": _tensorboard,
}
