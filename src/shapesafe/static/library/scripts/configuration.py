"""Settings that a script reads from a JSON, YAML or TOML file."""

import itertools
import json
from collections.abc import Callable
from typing import Final

from shapesafe.static.library.scripts.files import existing_file
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import Native, native
from shapesafe.static.objects.callables import External, Partial
from shapesafe.static.objects.definitions import DictValue
from shapesafe.static.values import UNKNOWN, Value

_MAX_BYTES: Final = 100_000
_MAX_VALUES: Final = 2_000
_MAX_NESTING: Final = 12


def _parse_yaml(data: bytes) -> object:
    import yaml  # type: ignore[import-untyped, unused-ignore]

    try:
        return yaml.safe_load(data)
    except yaml.YAMLError as error:
        raise ValueError from error


def _parse_toml(data: bytes) -> object:
    import tomllib

    return tomllib.loads(data.decode("utf-8-sig"))


def _read(
    m: AbstractMachine, file: Value, parse: Callable[[bytes], object], *, is_omegaconf: bool = False
) -> Value:
    """The file's contents. One that cannot be read is unknown, as its reader will say why."""
    m.possible_raises += 1
    path = None if m.scenario.is_open and m.scenario.arguments is None else existing_file(m, file)
    try:
        if path is None or path.stat().st_size > _MAX_BYTES:
            return UNKNOWN
        document = parse(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return UNKNOWN
    room = itertools.count(_MAX_VALUES, -1)

    def convert(value: object, keys: tuple[str, ...]) -> Value:
        if next(room) <= 0 or len(keys) > _MAX_NESTING:
            return UNKNOWN
        if isinstance(value, dict):
            table = m.new_dict(
                {key: convert(item, (*keys, str(key))) for key, item in value.items()}
            )
            table.has_attributes = is_omegaconf
            return table
        if isinstance(value, list):
            return m.new_list(tuple(convert(item, keys) for item in value))
        if not isinstance(value, int | float | str | None) or (
            is_omegaconf and _is_deferred(value)
        ):
            return UNKNOWN
        is_assumed = m.scenario.assume_file(f"`{'.'.join(keys)}` as in {path.name}")
        return value if is_assumed else UNKNOWN

    return convert(document, ())


def _is_deferred(value: object) -> bool:
    """Whether OmegaConf reads this text as a reference, as missing, or as a number like `1e-3`."""
    return isinstance(value, str) and ("${" in value or value == "???" or value[:1].isdigit())


def _reader(parse: Callable[[bytes], object]) -> Native:
    def load(m: AbstractMachine, stream: Value, Loader: Value = None) -> Value:
        return UNKNOWN if isinstance(stream, str) else _read(m, stream, parse)

    return load


native("json", "load loads")(_reader(json.loads))
native("yaml", "load safe_load full_load")(_reader(_parse_yaml))
native("tomllib", "load loads")(_reader(_parse_toml))


@native("omegaconf.OmegaConf", "load")
def load_omegaconf(m: AbstractMachine, file_: Value) -> Value:
    return _read(m, file_, _parse_yaml, is_omegaconf=True)


@native("hydra", "main")
def hydra_main(
    m: AbstractMachine,
    config_path: Value = None,
    config_name: Value = None,
    version_base: Value = None,
) -> Value:
    if not (isinstance(config_path, str) and isinstance(config_name, str)):
        return UNKNOWN
    name = config_name if config_name.endswith((".yaml", ".yml")) else f"{config_name}.yaml"
    file = str(m.frame.module.source.path.parent / config_path / name)
    return Partial(
        External("functools.partial", True), (External("hydra.run_task", True), file), {}
    )


@native("hydra", "run_task")
def run_task(m: AbstractMachine, file: Value, task: Value) -> Value:
    """Call the task with its configuration, unless other files or the command line change that."""
    config = UNKNOWN if m.scenario.arguments else load_omegaconf(m, file)
    is_whole = isinstance(config, DictValue) and "defaults" not in config.slots
    return m.call(task, (config if is_whole else UNKNOWN,), {})
