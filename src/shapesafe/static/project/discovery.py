"""Which files to check, and under which settings."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from shapesafe.static.project.settings import (
    ProjectSettings,
    UsageError,
    load_settings,
    settings_in,
)

_SUFFIXES = (".py", ".ipynb")
_NEVER_SOURCE = {"__pycache__", "__pypackages__", "node_modules", "site-packages"}
_OUTPUT_UNLESS_PACKAGE = {"_build", "buck-out", "build", "dist", "venv"}


def discover(paths: Sequence[Path], force_exclude: bool = False) -> dict[Path, ProjectSettings]:
    """Each file named, and each Python file or notebook in the folders named, by its real path."""
    settings_for = cache(load_settings)
    found: dict[Path, ProjectSettings] = {}
    for named in paths:
        if not os.path.lexists(named):
            raise UsageError(f"there is no file or folder {named}")
        path = Path(os.path.realpath(named))
        is_folder = os.path.isdir(path)
        settings = settings_for(path if is_folder else path.parent)
        if force_exclude and any(_is_excluded(part, settings) for part in (path, *path.parents)):
            continue
        if is_folder:
            found.update(_walk(path, settings, _ignored_by_git(path)))
        else:
            found[path] = settings
    return dict(sorted(found.items()))


def _walk(
    folder: Path, settings: ProjectSettings, ignored: set[Path]
) -> Iterator[tuple[Path, ProjectSettings]]:
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        yield folder, settings  # reading it fails too, which gives the finding
        return
    if any(entry.name == "pyproject.toml" for entry in entries):
        settings = settings_in(folder) or settings
    for entry in entries:
        path = Path(entry.path)
        if entry.name.startswith(".") or path in ignored or _is_excluded(path, settings):
            continue
        if entry.is_dir(follow_symlinks=False):
            if _may_hold_source(path):
                yield from _walk(path, settings, ignored)
        elif entry.name.lower().endswith(_SUFFIXES) and _is_file_or_broken_link(path):
            yield Path(os.path.realpath(path)) if entry.is_symlink() else path, settings


def _is_file_or_broken_link(path: Path) -> bool:
    return os.path.isfile(path) or not os.path.exists(path)


def _may_hold_source(folder: Path) -> bool:
    if folder.name in _NEVER_SOURCE:
        return False
    if folder.name in _OUTPUT_UNLESS_PACKAGE:
        return os.path.exists(folder / "__init__.py")
    return not any(os.path.exists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta"))


def _is_excluded(path: Path, settings: ProjectSettings) -> bool:
    """As in ruff: a pattern matches a name at any depth, or a path from the project's root."""
    if not settings.exclude or settings.root not in path.parents:
        return False
    relative = path.relative_to(settings.root).as_posix()
    for pattern in settings.exclude:
        pattern = pattern.rstrip("/")
        if fnmatchcase(path.name, pattern) or fnmatchcase(path.as_posix(), pattern):
            return True
        anchored = pattern.removeprefix("./").removeprefix("/")
        if any(fnmatchcase(relative, form) for form in (anchored, anchored.replace("**/", ""))):
            return True
    return False


def _ignored_by_git(folder: Path) -> set[Path]:
    """What git ignores below `folder`. A folder that is ignored itself was named on purpose."""
    if not any(os.path.exists(parent / ".git") for parent in (folder, *folder.parents)):
        return set()
    import subprocess

    listing = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    # A git hook sets variables that describe its repository as seen from its own folder.
    hook_variables = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *listing],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in hook_variables},
            capture_output=True,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return set()  # without git, more is checked, never less
    ignored = {folder / os.fsdecode(name) for name in done.stdout.split(b"\0") if name}
    return set() if folder in ignored else ignored
