"""Lightning: the files that hold its loops, their counters, and the tests on those."""

from typing import Final

_FILES: Final = (
    "loops/",
    "trainer/trainer.py",
    "trainer/connectors/logger_connector/logger_connector.py",
    "callbacks/early_stopping.py",
    "callbacks/model_checkpoint.py",
    "utilities/combined_loader.py",
)
LOOP_FILES: Final = [
    f"{package}/{file}" for package in ("lightning/pytorch", "pytorch_lightning") for file in _FILES
]
