"""Translates a script's paths into those of an `Overlay`."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shapesafe.dryrun.script.sandbox.overlay import Overlay, through_real_links

_getcwd = os.getcwd


class Files:
    """Translates the paths that a script gives into the paths to use."""

    def __init__(self, overlay: Overlay) -> None:
        self.overlay = overlay
        self.may_have_skipped: Callable[[bool], bool] = lambda is_later: False
        """Whether a skipped iteration may have written a file, which is numbered before or after
        the latest one of its kind."""
        self.on_reading_back: Callable[[], None] = lambda: None
        """Called when the script reads text that it wrote, or lists a folder that it changed."""
        self.on_missing: Callable[[], None] = lambda: None
        """Called when it looks in vain for a file that a skipped iteration may have written."""

    def absolute(self, path: Any, follow: bool = True) -> str | None:
        """None for a descriptor, and for a path that needs no translation."""
        if not isinstance(path, str | bytes | os.PathLike) or not (text := os.fsdecode(path)):
            return None
        if not os.path.isabs(text):
            text = os.path.join(self.overlay.original_of(_getcwd()), text)
        text = os.path.normpath(text)
        if not self.overlay.covers(text):
            return None
        target = self.overlay.through_links(text, follow)
        is_left_alone = not self.overlay.covers(target) and target == through_real_links(
            text, follow
        )
        return None if is_left_alone else target

    def to_read(self, path: Any, follow: bool = True) -> Any:
        if (absolute := self.absolute(path, follow)) is None:
            return path
        found = self.overlay.for_reading(absolute)
        given = os.path.normpath(os.path.join(_getcwd(), os.fsdecode(path)))
        is_as_given = found == absolute and found in (given, through_real_links(given, follow))
        return path if is_as_given and not self._passes_new_folder(path) else found

    def _passes_new_folder(self, path: Any) -> bool:
        before, dots, _ = os.fsdecode(path).rpartition(os.sep + os.pardir)
        return bool(dots and before) and self.to_read(before) != before

    def to_write(self, path: Any, keep: bool = True) -> Any:
        if (absolute := self.absolute(path)) is None:
            return path
        return self.overlay.for_writing(absolute, keep)

    def is_hidden_from_native_code(self, path: str) -> bool:
        """Whether only the script's own view has it, or else has its folder."""
        known = path if os.path.exists(path) else os.path.dirname(path)
        return bool(known) and os.path.exists(known) and self.to_read(known) != known

    def create_if_skipped(self, path: Any) -> None:
        """Make `epoch_50.pt` from `epoch_99.pt`, if the iteration that writes it was skipped."""
        if (written := self.template_for(path)) is not None:
            latest = dict(self.overlay.numbered)
            with suppress(FileNotFoundError):
                if os.path.isdir(written):
                    shutil.copytree(written, os.path.abspath(path))
                else:
                    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
                    shutil.copyfile(written, path)
            self.overlay.numbered |= latest  # The copy may be made only to be removed.

    def template_for(self, path: Any) -> str | None:
        """For a missing path that a skipped iteration may have written, the latest of its kind."""
        if not self.overlay.numbered or (absolute := self.absolute(path)) is None:
            return None
        if (
            self.overlay.exists(absolute)
            or (written := self.overlay.latest_with_other_numbers(absolute)) is None
        ):
            return None
        return written if self.may_have_skipped(_numbers(absolute) > _numbers(written)) else None


def _numbers(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path)]
