"""Command-line options. Python's own `argparse` reads the user's arguments, if there are any."""

import argparse
from typing import Any, Final, NoReturn

from shapesafe.static.library.python.standard import namespace
from shapesafe.static.machine.forgetting import forget_effects
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import Native, native, new_instance
from shapesafe.static.objects.callables import MORE, External, Keywords, Partial
from shapesafe.static.objects.definitions import ClassValue
from shapesafe.static.objects.heap import MISSING, Items
from shapesafe.static.project.settings import UsageError
from shapesafe.static.reporting.wording import value_text
from shapesafe.static.state.frames import Raised
from shapesafe.static.state.join import elements
from shapesafe.static.values import UNKNOWN, Many, Value

_PARSER: Final = "argparse.parser.instance"
_NUMBERS: Final = (External("builtins.int"), External("builtins.float"))
_ACTIONS: Final = (None, "store", "store_true", "store_false", "store_const")


@native("argparse", "ArgumentParser", spread=True)
def new_parser(m: AbstractMachine, /, *args: Value, **settings: Value) -> Value:
    if settings.keys() & {MORE, "prefix_chars", "argument_default", "fromfile_prefix_chars"}:
        return UNKNOWN
    parents = m.iterate(settings.get("parents", ()))
    parser = new_instance(m, _PARSER, _calls=m.new_list(()))
    for parent in elements(parents):
        m.call_method(parser.slots["_calls"], "extend", m.attribute(parent, "_calls"))
    return parser


def _recorder(name: str) -> Native:
    def record(m: AbstractMachine, parser: Value, /, *args: Value, **settings: Value) -> Value:
        m.call_method(m.attribute(parser, "_calls"), "append", Partial(name, args, settings))
        return UNKNOWN

    return record


for _name in ("add_argument", "set_defaults", "add_subparsers"):
    native(_PARSER, _name, spread=True)(_recorder(_name))


@native(_PARSER, "add_argument_group add_mutually_exclusive_group", spread=True)
def group(m: AbstractMachine, parser: Value, /, *args: Value, **settings: Value) -> Value:
    return parser


@native(_PARSER, "error exit")
def stop(m: AbstractMachine, parser: Value, *args: Value) -> Value:
    raise Raised("SystemExit")


@native(_PARSER, "parse_args")
def parse(m: AbstractMachine, parser: Value, args: Value = None) -> Value:
    return _parse(m, parser, args, is_strict=True)


@native(_PARSER, "parse_known_args")
def parse_known(m: AbstractMachine, parser: Value, args: Value = None) -> Value:
    return _parse(m, parser, args, is_strict=False), UNKNOWN


def _parse(m: AbstractMachine, parser: Value, args: Value, *, is_strict: bool) -> Value:
    items = m.iterate(m.attribute(parser, "_calls"))
    calls = [call for call in elements(items) if isinstance(call, Partial)]
    words = (m.scenario.arguments or ()) if args is None else m.iterate(args)
    if isinstance(items, Many) or len(calls) < len(items) or not _are_texts(words):
        return UNKNOWN
    added = [call for call in calls if call.function == "add_argument"]
    overrides = {
        k: v for call in calls if call.function == "set_defaults" for k, v in call.kwargs.items()
    }
    has_commands = any(call.function == "add_subparsers" for call in calls)
    if MORE in overrides or any(MORE in one.kwargs or not _are_texts(one.args) for one in added):
        return UNKNOWN
    is_users = args is None
    values = _read_options(
        m,
        added,
        overrides,
        list(map(str, elements(words))),
        is_users,
        is_strict and not has_commands,
    )
    return (
        UNKNOWN
        if values is None
        else namespace(m, **values, **{MORE: UNKNOWN} if has_commands else {})
    )


def _are_texts(items: Items) -> bool:
    return isinstance(items, tuple) and all(isinstance(item, str) for item in items)


def _read_options(
    m: AbstractMachine,
    options: list[Partial],
    overrides: Keywords,
    words: list[str],
    is_users: bool,
    is_strict: bool,
) -> Keywords | None:
    """The value of each option; None if the parser is one that we cannot build."""
    real = argparse.ArgumentParser(
        add_help=False,
        argument_default=argparse.SUPPRESS,
        conflict_handler="resolve",
        exit_on_error=False,
    )
    real.error = _refuse  # type: ignore[method-assign]
    try:
        declared = [(_declare(real, option), option) for option in options]
    except (ValueError, TypeError, LookupError, argparse.ArgumentError):
        return None
    try:
        given, rest = real.parse_known_args(words)
        if rest and is_strict:
            _refuse(f"unrecognized arguments: {' '.join(rest)}")
    except argparse.ArgumentError as error:
        if is_users and m.log.is_script and not m.path.branches:
            raise UsageError(f"{m.main.source.path.name} refuses its arguments: {error}") from None
        return None
    values = dict(overrides)
    for action, option in reversed(declared):  # of those with one `dest`, the first has its default
        settings, name = option.kwargs, max(map(str, option.args), key=len)
        if _action_of(settings) not in (*_ACTIONS, argparse.BooleanOptionalAction):
            value: Value = UNKNOWN
        elif hasattr(given, action.dest):
            value = _given(m, getattr(given, action.dest), settings, name)
        else:
            value = _default(m, overrides.get(action.dest, MISSING), settings, action)
            shown = value_text(m.path.facts, value)
            words_for_it = f"{name} at its default" + f" of {shown}" * (shown != "unknown")
            if is_users and value is not UNKNOWN and not m.scenario.assume_option(words_for_it):
                value = UNKNOWN
        values[action.dest] = value
    return values


def _refuse(message: str) -> NoReturn:
    raise argparse.ArgumentError(None, message)


def _action_of(settings: Keywords) -> Any:
    action = settings.get("action")
    is_pair = action == External("argparse.BooleanOptionalAction")
    return argparse.BooleanOptionalAction if is_pair else action


def _declare(real: argparse.ArgumentParser, option: Partial) -> argparse.Action:
    """Add the option with no type and no default, so that the parser only picks out its words."""
    names, settings = [str(name) for name in option.args], option.kwargs
    kept: dict[str, Any] = {key: settings[key] for key in ("dest", "nargs") if key in settings}
    if not all(isinstance(value, int | str) for value in kept.values()):
        kept = {**kept, "nargs": "*"} if isinstance(kept.get("dest", ""), str) else {"dest": 0}
    action = _action_of(settings)
    if action in ("store_const", "append_const") or kept.get("nargs") == "?":
        kept["const"] = (settings.get("const"),)
    if isinstance(action, str | type):
        kept["action"] = action
    if not names[0].startswith("-"):
        kept = {"nargs": "?" if kept.get("nargs") in (None, "?") else "*"}
    declared = real.add_argument(*names, **kept)
    declared.default = argparse.SUPPRESS
    return declared


def _given(m: AbstractMachine, value: object, settings: Keywords, name: str) -> Value:
    if isinstance(value, list):
        return m.new_list(tuple(_given(m, word, settings, name) for word in value))
    if isinstance(value, tuple):
        return value[0]
    if not isinstance(value, str):
        return value
    converted = _converted(m, value, settings)
    if converted is UNKNOWN and settings["type"] in _NUMBERS:
        raise UsageError(
            f"{m.main.source.path.name} refuses its arguments: {name} needs a number, got {value!r}"
        )
    return converted


def _converted(m: AbstractMachine, text: str, settings: Keywords) -> Value:
    kind = settings.get("type")
    return text if kind is None else m.call(kind, (text,), {})


def _default(
    m: AbstractMachine, override: Value, settings: Keywords, action: argparse.Action
) -> Value:
    is_needed = not action.option_strings and settings.get("nargs") not in ("?", "*")
    if is_needed or settings.get("required", False) is not False:
        return UNKNOWN
    implied = {"store_true": False, "store_false": True}.get(str(settings.get("action")))
    default = settings.get("default", implied) if override is MISSING else override
    if default is None and not action.option_strings and settings.get("nargs") == "*":
        return m.new_list(())
    return _converted(m, default, settings) if isinstance(default, str) else default


@native("tyro", "cli")
def from_dataclass(m: AbstractMachine, cls: Value) -> Value:
    """Make an option of each field."""
    if not (isinstance(cls, ClassValue) and cls.record == "dataclass"):
        forget_effects(m, cls)
        return UNKNOWN
    options = []
    for one in (field for field in cls.fields if field.init):
        kind, names = type(one.default), dict.fromkeys([one.name.replace("_", "-"), one.name])
        settings: Keywords = {"default": UNKNOWN if one.default is MISSING else one.default}
        if kind is bool:
            settings["action"] = External("argparse.BooleanOptionalAction")
        elif kind in (int, float, str):
            settings["type"] = m.resolve(f"builtins.{kind.__name__}")
        else:
            settings |= {"type": UNKNOWN, "nargs": "*"}
        options.append(Partial("add_argument", tuple(f"--{name}" for name in names), settings))
    words = list(m.scenario.arguments or ())
    values = _read_options(m, options, {}, words, is_users=True, is_strict=False) or {MORE: UNKNOWN}
    return m.call(cls, (), values)
