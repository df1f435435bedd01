"""The progress bar: steps, time left and the latest metrics, on a terminal or in a notebook."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any


class Progress:
    """Does nothing unless `wanted` and somebody is watching."""

    def __init__(self, wanted: bool, step: int) -> None:
        self._bar: Any = _open_bar(step) if wanted and _is_watched() else None
        self._validation: dict[str, float] = {}

    def show_step(self, epoch: int, metrics: Mapping[str, float]) -> None:
        if self._bar is not None:
            self._bar.set_description(f"epoch {epoch + 1}", refresh=False)
            self._show(metrics)
            self._bar.update()

    def show_report(self, means: Mapping[str, float]) -> None:
        if self._bar is not None:
            self._validation |= {name: means[name] for name in means if name.startswith("val_")}
            self._show(means)

    def expect(self, total: int | None) -> None:
        """Set the number of steps, which a stream may give away only after its first pass."""
        if self._bar is not None:
            self._bar.total = total

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, metrics: Mapping[str, float]) -> None:
        shown = {**metrics, **self._validation}
        text = ", ".join(f"{name}={value:.4g}" for name, value in shown.items())
        self._bar.set_postfix_str(text, refresh=False)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _open_bar(step: int) -> Any:
    with warnings.catch_warnings(action="ignore"):  # that a notebook lacks widgets: text will do
        from tqdm.auto import tqdm

    return tqdm(initial=step, unit="step", dynamic_ncols=True)
