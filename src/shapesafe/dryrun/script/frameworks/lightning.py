"""Lightning: the files that hold its loops and their counters, and its launcher of processes."""

from collections.abc import Callable
from typing import Any, Final, NoReturn

from shapesafe.dryrun.fake.errors import Undecidable

_FILES: Final = (
    "loops/",
    "trainer/trainer.py",
    "trainer/connectors/logger_connector/logger_connector.py",
    "callbacks/early_stopping.py",
    "callbacks/model_checkpoint.py",
    "utilities/combined_loader.py",
)
UNKNOWN_METRIC: Final = (
    r"conditioned on metric .* is not available|could not find the monitored key"
)
LOOP_FILES: Final = [
    f"{package}/{file}" for package in ("lightning/pytorch", "pytorch_lightning") for file in _FILES
]


def _refuse_to_launch(launcher: Any) -> NoReturn:
    """Its children would be real runs of the script."""
    ranks = launcher.num_processes * launcher.num_nodes
    raise Undecidable(f"Lightning would start its own processes. Run it with --ranks {ranks}")


def _adapt_launcher(module: Any) -> None:
    launcher = module._SubprocessScriptLauncher
    start = launcher._call_children_scripts
    launcher._call_children_scripts = lambda self: (
        _refuse_to_launch(self) if self.num_processes > 1 else start(self)
    )


ADAPTERS: Final[dict[str, Callable[[Any], None]]] = {
    f"{package}.strategies.launchers.subprocess_script": _adapt_launcher
    for package in (
        "lightning.pytorch",
        "lightning.fabric",
        "pytorch_lightning",
        "lightning_fabric",
    )
}
