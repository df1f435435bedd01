"""Where the source of installed packages is, also when shapesafe is installed somewhere else."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from shapesafe.static.project.settings import UsageError

_ASK_FOR_PATH = "import json, os, sys; print(); print(json.dumps([os.__file__, sys.path[1:]]))"
_ANSWER_SECONDS = 30


def find_search_path(root: Path, python: str | None = None) -> tuple[Path, ...]:
    """The import path of the project at `root`, without the standard library.

    That is the path of `python`, if given, or else our own. If ours has no torch, as under
    pre-commit or pipx, the project's environment is added: the first one found that has it.
    """
    if python is not None:
        return _folders(*_ask(python))
    own = _folders(os.__file__, sys.path if sys.flags.safe_path else sys.path[1:])
    if any(_has_torch(folder) for folder in own):
        return own
    for site in _site_packages(root):
        if _has_torch(site):
            return _folders(os.__file__, [*own, site, *_editable_installs(site)])
    return own


def _ask(python: str) -> tuple[str, list[str]]:
    import subprocess

    try:
        done = subprocess.run(
            [python, "-c", _ASK_FOR_PATH],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_ANSWER_SECONDS,
        )
        os_module, path = json.loads(done.stdout.strip().rpartition(b"\n")[2])
    except OSError as error:
        raise UsageError(f"cannot run --python-executable {python}: {error.strerror}") from None
    except (subprocess.SubprocessError, ValueError, TypeError):
        raise UsageError(
            f"--python-executable {python} is not a working Python; "
            "name one such as .venv/bin/python"
        ) from None
    return os_module, path


def _folders(os_module: str, path: Iterable[str | Path]) -> tuple[Path, ...]:
    standard_library = Path(os_module).parent.resolve()
    skipped = (standard_library, standard_library / "lib-dynload", standard_library.parent / "DLLs")
    folders = dict.fromkeys(Path(os.path.realpath(entry)) for entry in path)
    return tuple(folder for folder in folders if folder not in skipped and os.path.isdir(folder))


def _has_torch(folder: Path) -> bool:
    return os.path.isdir(folder / "torch")


def _site_packages(root: Path) -> Iterator[Path]:
    """Those of the project's likely environments, which are read and never run."""
    environments = [root / ".venv", root / "venv"]
    environments += [
        Path(folder) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (folder := os.getenv(name))
    ]
    # pre-commit overwrites VIRTUAL_ENV, but leaves the environment that was active on PATH.
    environments += [Path(folder).parent for folder in os.get_exec_path() if folder]
    for environment in environments:
        if os.path.isdir(environment):
            yield from sorted(environment.glob("lib/python3*/site-packages"))
            yield environment / "Lib" / "site-packages"


def _editable_installs(site: Path) -> Iterator[Path]:
    for file in sorted(site.glob("*.pth")):
        try:
            lines = os.fsdecode(file.read_bytes()).splitlines()
        except OSError:
            continue  # as Python does
        yield from (site / line.rstrip() for line in lines if not line.startswith(("#", "import")))
