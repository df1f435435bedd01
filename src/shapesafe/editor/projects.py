"""Each open file's settings, and which files count as the user's own."""

import os
from dataclasses import replace
from pathlib import Path

from shapesafe.static.project.discovery import discover
from shapesafe.static.project.environment import find_search_path
from shapesafe.static.project.settings import ProjectSettings, load_settings

_INSTALLED = frozenset({"site-packages", "dist-packages"})


class Projects:
    """As a container, the files in which findings are reported. Make a new one for new settings."""

    def __init__(self, python: str | None) -> None:
        self._python = python
        self._settings: dict[Path, ProjectSettings] = {}
        self._search_paths: dict[Path, tuple[Path, ...]] = {}
        self._is_checked: dict[Path, bool] = {}

    def settings_for(self, file: Path) -> ProjectSettings:
        """Raises `UsageError` if they are unusable."""
        if file.parent not in self._settings:
            settings = load_settings(file.parent)
            if (root := settings.root) not in self._search_paths:
                self._search_paths[root] = find_search_path(root, self._python)
            self._settings[file.parent] = replace(settings, search_path=self._search_paths[root])
        return self._settings[file.parent]

    def __contains__(self, file: object) -> bool:
        assert isinstance(file, Path)
        if file not in self._is_checked:
            is_new = not os.path.lexists(file)
            self._is_checked[file] = _INSTALLED.isdisjoint(file.parts) and (
                is_new or bool(discover([file], force_exclude=True))
            )
        return self._is_checked[file]


def settings_files(file: Path) -> list[Path]:
    """Those that can decide a file's settings."""
    folders = dict.fromkeys([*file.parents, Path.cwd(), *Path.cwd().parents])
    return [folder / "pyproject.toml" for folder in folders]
