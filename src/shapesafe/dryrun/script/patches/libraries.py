"""Gathers the adapters of libraries, and holds those that wait or refuse a subclass of `float`."""

import threading
import time
from collections.abc import Callable
from typing import Any

from shapesafe.dryrun.environment import Patch, Row
from shapesafe.dryrun.script import frameworks, made_up
from shapesafe.dryrun.script.patches import exporting, native_files, safetensors
from shapesafe.dryrun.script.patches.imports import adapting
from shapesafe.dryrun.script.sandbox.files import Files
from shapesafe.dryrun.script.sandbox.network import Network

_SECONDS_SLEPT = 2.0
"""In all, as the script may be waiting for a thread or a process of its own."""


def _no_windows(pyplot: Any) -> None:
    pyplot.show = pyplot.pause = pyplot.waitforbuttonpress = lambda *args, **kwargs: None
    pyplot.switch_backend("agg")
    pyplot.switch_backend = lambda backend: None


def _first_and_last_frames(animation: Any) -> None:
    every_frame = animation.FuncAnimation.new_saved_frame_seq

    def frames(self: object) -> Any:
        chosen = list(every_frame(self))
        del chosen[1:-1]
        return iter(chosen)

    animation.FuncAnimation.new_saved_frame_seq = frames


def _plain_numbers(representer: Any) -> None:
    for cls in made_up.SUBCLASSES.values():
        for dumper in (representer.SafeRepresenter, representer.Representer):
            dumper.add_representer(cls, lambda self, number: self.represent_data(number.plain()))


def _sleeping(session: object, original: Callable[[float], None]) -> Any:
    left = _SECONDS_SLEPT

    def sleep(seconds: float) -> None:
        nonlocal left
        if threading.current_thread() is threading.main_thread():  # Any other would spin.
            seconds = min(seconds, left)
            left -= seconds
        original(seconds)

    return sleep


def rows(files: Files, network: Network) -> list[Row]:
    adapters: dict[str, Callable[[Any], None]] = {
        **native_files.adapters(files),
        **safetensors.adapters(files),
        **frameworks.adapters(files, network),
        "matplotlib.pyplot": _no_windows,
        "matplotlib.animation": _first_and_last_frames,
        "yaml.representer": _plain_numbers,
        "torch.onnx": lambda onnx: vars(onnx).update(export=exporting.export_onnx),
    }
    return [Patch(time, "sleep", _sleeping), lambda session: adapting(adapters)]
