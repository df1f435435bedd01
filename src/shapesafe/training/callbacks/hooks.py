"""A run's callbacks, checked when they are registered."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from shapesafe.training.callbacks.stopping import EarlyStopping
from shapesafe.training.run import Callback, Run

_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


class Callbacks:
    def __init__(self, callbacks: Iterable[Callback]) -> None:
        if not isinstance(callbacks, Iterable):
            raise TypeError("callbacks must be a list, even of one: callbacks=[...].")
        self._callbacks = list(callbacks)
        for callback in self._callbacks:
            _check(callback)

    def call(self, hook: str, run: Run[Any, Any]) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(run)

    def report(self, run: Run[Any, Any], lengths: Mapping[str, int] | None) -> None:
        """Call `on_report`.

        If reports differ in their metrics, `lengths` are those of the history before this one.
        Early stopping then counts only the reports that add to its own.
        """
        for callback in self._callbacks:
            if lengths is not None and isinstance(callback, EarlyStopping):
                name = callback.monitor
                is_unknown = name not in run.history and {"loss", "val_loss"} <= lengths.keys()
                if len(run.history.get(name, ())) == lengths.get(name, 0) and not is_unknown:
                    continue
            callback.on_report(run)

    def overrides(self, *hooks: str) -> bool:
        return any(
            getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)
            for callback in self._callbacks
            for hook in hooks
        )

    def require_no_validation(self) -> None:
        """Say now, not an epoch later, that early stopping will lack its metric."""
        stoppers = [each for each in self._callbacks if isinstance(each, EarlyStopping)]
        if len(stoppers) < len(self._callbacks):
            return  # another callback may put it into the history
        for stopper in stoppers:
            if stopper.monitor == "val_loss":
                raise ValueError(
                    "EarlyStopping monitors 'val_loss', but train has no validation data. Pass "
                    "validation=, or monitor 'loss'."
                )

    def with_state(self) -> dict[str, Any]:
        """Those to checkpoint, by names that survive adding or removing other kinds."""
        seen: Counter[str] = Counter()
        named = {}
        for callback in self._callbacks:
            if hasattr(callback, "state_dict"):
                kind = type(callback).__name__
                if not hasattr(callback, "load_state_dict"):
                    raise TypeError(
                        f"{kind} has state_dict but no load_state_dict, so a run with it could "
                        "not be resumed. Give it both."
                    )
                named[f"{kind}#{seen[kind]}"] = callback
                seen[kind] += 1
        return named


def _check(callback: object) -> None:
    if isinstance(callback, type):
        raise TypeError(f"callbacks holds the class {callback.__name__}. Pass an instance of it.")
    if not isinstance(callback, Callback):
        raise TypeError(
            f"callbacks holds {callback!r}, which is not a Callback. Subclass shapesafe.Callback "
            f"and override any of {', '.join(_HOOKS)}."
        )
    for name in dir(callback):
        if name.startswith("on_") and name not in _HOOKS and callable(getattr(callback, name)):
            [nearest] = get_close_matches(name.replace("start", "begin"), _HOOKS, n=1, cutoff=0)
            warnings.warn(
                f"train never calls {type(callback).__name__}.{name}. Did you mean {nearest}?",
                stacklevel=4,
            )
