"""Telling whether the script is still that of the saved run."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from shapesafe.training.run import Run

_ABSENT = object()


def changes(saved: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe each entry that differs. One that an earlier format did not save is skipped."""
    return [
        f"{name} was {saved[name]} and is now {value}"
        for name, value in now.items()
        if name in saved and saved[name] != value
    ]


def config_changes(saved: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> list[str]:
    found = []
    for key in {**saved, **now}:
        old, new = saved.get(key, _ABSENT), now.get(key, _ABSENT)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found += config_changes(old, new, f"{prefix}{key}.")
        elif old != new and repr(old) != repr(new):  # NaN
            was, is_now = ("absent" if each is _ABSENT else repr(each) for each in (old, new))
            found.append(f"{prefix}{key} was {was} and is now {is_now}")
    return found


def group_options(groups: list[dict[str, Any]], run: Run[Any, Any]) -> list[dict[str, Any]]:
    """Each group's options that are numbers, which leaves out flags that choose a kernel."""
    return [
        {
            name: plain
            for name in run.optimizer.torch_optimizer.defaults
            if (plain := _number(group.get(name))) is not None
        }
        for group in groups
    ]


def option_changes(
    started: list[dict[str, Any]], reached: list[dict[str, Any]], now: list[dict[str, Any]]
) -> list[str]:
    """The options that are neither those that the run began with nor those that it had reached."""
    found = []
    for old, last, new in zip(started, reached, now, strict=False):
        found += changes(old, {name: new[name] for name in new if new[name] != last.get(name)})
    return list(dict.fromkeys(found))


def _number(value: object) -> object:
    if isinstance(value, tuple | list):
        return [_number(each) for each in value]
    if isinstance(value, Tensor):
        return value.item() if value.numel() == 1 else None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
