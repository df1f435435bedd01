"""What training frameworks, model hubs and trackers need of a dry run: one small file each."""

import os
import re
from collections.abc import Callable
from typing import Any

from shapesafe.dryrun.script.frameworks import (
    hub_uploads,
    huggingface,
    lightning,
    torchvision,
    trackers,
)
from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.sandbox.network import Network

_LOOP_FILES = tuple(
    os.sep + os.path.join(*path.split("/"))
    for path in (*lightning.LOOP_FILES, *huggingface.LOOP_FILES)
)


def has_training_loop(file: str) -> bool:
    """Whether a library's file runs or counts training steps, and so is instrumented too."""
    return any(part in file for part in _LOOP_FILES)


def is_unknown_metric(error: BaseException) -> bool:
    """Whether a framework was told to watch a metric that is not logged."""
    return (
        re.search(f"{lightning.UNKNOWN_METRIC}|{huggingface.UNKNOWN_METRIC}", str(error))
        is not None
    )


def adapters(files: Files, network: Network) -> dict[str, Callable[[Any], None]]:
    """By module, what to change once it is imported."""
    return {
        **huggingface.adapters(files, network),
        **hub_uploads.ADAPTERS,
        **lightning.ADAPTERS,
        **torchvision.ADAPTERS,
        **trackers.ADAPTERS,
    }
