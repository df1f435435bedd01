"""`[tool.shapesafe]` in pyproject.toml."""

import codecs
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

_NAMES = ("strict", "exclude", "stubs")
_MISSPELLED = ("toolshapesafe", "toolsshapesafe", "shapesafe")


class UsageError(Exception):
    """The checker cannot run as it was asked to. The message says why, and what to do."""


@dataclass(frozen=True)
class ProjectSettings:
    root: Path = field(default_factory=Path.cwd)
    """The folder of pyproject.toml, from which the other paths count."""
    strict: bool = False
    exclude: tuple[str, ...] = ()
    stubs: tuple[Path, ...] = ()
    """The user's stubs: folders laid out as packages, or single `.pyi` files."""
    search_path: tuple[Path, ...] = ()
    """Where imports are looked for after the importing file's own project: `sys.path`, in short."""
    arguments: tuple[str, ...] | None = None
    """The checked script's own command line, if it was given."""


def load_settings(folder: Path) -> ProjectSettings:
    """The nearest settings from `folder` upwards. Outside any project, the current folder's."""
    for start in (folder, Path.cwd()):
        projects = [up for up in (start, *start.parents) if os.path.isfile(up / "pyproject.toml")]
        if projects:
            return next(filter(None, map(settings_in, projects)), ProjectSettings(projects[0]))
    return ProjectSettings()


def settings_in(folder: Path) -> ProjectSettings | None:
    """The settings in this folder's pyproject.toml, if it has any."""
    file = folder / "pyproject.toml"
    table = _read_table(file)
    return None if table is None else _settings_from(file, table)


def suggest(name: str, known: Iterable[str]) -> str:
    """A phrase that offers the nearest of the known names, or else all of them."""
    from difflib import get_close_matches

    known = list(known)
    nearest = get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    return f"did you mean `{nearest[0]}`?" if nearest else f"the choices are {', '.join(known)}"


def _read_table(file: Path) -> dict[str, object] | None:
    text = _read_text(file)
    if "safe" not in text.lower():  # spares most runs the import of tomllib
        return None
    import tomllib

    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = "; it holds a no-break space, which looks like a space" if "\xa0" in text else ""
        raise UsageError(f"{file} is not valid TOML: {error}{hint}") from None
    for heading in _headings(document):
        letters = "".join(filter(str.isalpha, heading.lower()))
        if heading != "tool.shapesafe" and letters in _MISSPELLED:
            raise UsageError(f"{file}: [{heading}] must be spelled [tool.shapesafe]")
    tools = document.get("tool")
    table = tools.get("shapesafe") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise UsageError(f"{file}: tool.shapesafe must be a table, headed [tool.shapesafe]")
    return table


def _headings(document: dict[str, object]) -> Iterator[str]:
    for outer, table in document.items():
        yield outer
        if isinstance(table, dict):
            yield from (f"{outer}.{inner}" for inner in table)


def _read_text(file: Path) -> str:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data:
        raise UsageError(f"{file} is saved as UTF-16 or UTF-32, or is damaged; save it as UTF-8")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{file}:{line} is not valid UTF-8; save the file as UTF-8") from None


def _settings_from(file: Path, table: dict[str, object]) -> ProjectSettings:
    where = f"{file}: [tool.shapesafe]"
    for name in table:
        if name not in _NAMES:
            raise UsageError(f"{where} has no setting `{name}`; {suggest(name, _NAMES)}")
    strict = table.get("strict", False)
    if not isinstance(strict, bool):
        raise UsageError(f"{where} `strict` must be true or false, without quotes, not {strict!r}")
    stubs = tuple((file.parent / name).resolve() for name in _paths(where, table, "stubs"))
    for stub in stubs:
        if not stub.exists():
            raise UsageError(f"{where} `stubs` names {stub}, which does not exist")
    return ProjectSettings(file.parent, strict, _paths(where, table, "exclude"), stubs)


def _paths(where: str, table: dict[str, object], name: str) -> tuple[str, ...]:
    value = table.get(name, [])
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, list) or not all(isinstance(item, str) and item for item in value):
        raise UsageError(f'{where} `{name}` must be a list of paths, as in {name} = ["folder"]')
    return tuple(item.replace("\\", "/") for item in value)
