"""State dicts, and the files that a script saves them in and loads them from."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from shapesafe.spec.sizes import opaque
from shapesafe.static.language.iteration import entries
from shapesafe.static.library.python.standard import transparent
from shapesafe.static.library.pytorch.module import MODULE
from shapesafe.static.library.pytorch.tree import BUFFER, children, movable_tensors
from shapesafe.static.library.scripts.files import note_written, path_text, written_to
from shapesafe.static.machine.forgetting import forget_effects
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native, new_instance
from shapesafe.static.machine.operators import lower
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.definitions import DictValue, FunctionValue, Instance
from shapesafe.static.objects.heap import LOWERED, MISSING, REST, Conditional, Location, Sentinel
from shapesafe.static.reporting.reporter import users_frame
from shapesafe.static.reporting.wording import place_text
from shapesafe.static.rules.arguments import read_device, shape_text
from shapesafe.static.state.aliases import escape, forget_tensor
from shapesafe.static.state.branching import each_option
from shapesafe.static.state.summaries import is_similar
from shapesafe.static.values import CPU, UNKNOWN, DeviceValue, DType, TensorValue, Value

_LOADED: Final = "torch.loaded.instance"
_SOURCE: Final = Sentinel("source")
_IS_CUSTOM: Final = Sentinel("custom state dict")
_OVERRIDES: Final = (
    "state_dict",
    "load_state_dict",
    "_save_to_state_dict",
    "_load_from_state_dict",
    "get_extra_state",
)
_PREFIX: Final = "module."
_MAX_NESTING: Final = 4
_SHOWN: Final = 3


@dataclass(eq=False)
class _Checkpoint:
    """A checkpoint whose contents we do not know, and what the script does with it."""

    name: str | None
    device: DeviceValue | None
    keys_read: set[str] = field(default_factory=set)
    is_changed: bool = False


def _entries(m: AbstractMachine, module: Value, prefix: str = "") -> dict[str, TensorValue] | None:
    """A module's state dict; None unless every key is known."""
    if not isinstance(module, Instance) or _IS_CUSTOM in module.slots or prefix.count(".") > 30:
        return None
    below = children(m, module)
    if not below.is_complete or any(
        type(module.cls.find(name)) is FunctionValue for name in _OVERRIDES
    ):
        return None
    found = {}
    for name, slot in module.slots.items():
        value, is_saved = m.settle(slot), module.slots.get((BUFFER, name))
        if isinstance(value, TensorValue) and (value.is_parameter or is_saved is True):
            found[f"{prefix}{name}"] = TensorValue(value.shape, value.dtype, value.device, False)
        elif isinstance(value, Conditional) or (is_saved and value is not None):
            return None
    for name, child in below.named:
        if child is not None:
            if (inner := _entries(m, child, f"{prefix}{name}.")) is None:
                return None
            found |= inner
    return found


@native(MODULE, "state_dict", spread=True)
def state_dict(m: AbstractMachine, module: Value, /, *args: Value, **kwargs: Value) -> Value:
    entries = _entries(m, module) if m.log.is_script and not (args or kwargs) else None
    if entries is not None:
        return m.new_dict(entries)
    return escape(m, module) if kwargs.get("keep_vars") else UNKNOWN


@native(
    MODULE,
    "register_state_dict_pre_hook register_state_dict_post_hook _register_state_dict_hook",
    spread=True,
)
@native(MODULE, "register_load_state_dict_pre_hook _register_load_state_dict_pre_hook", spread=True)
@native(MODULE, "register_load_state_dict_post_hook", spread=True)
def add_hook(m: AbstractMachine, module: Instance, /, *args: Value, **kwargs: Value) -> Value:
    for hook in (*args, *kwargs.values()):
        forget_effects(m, hook)
    m.store.write(module, _IS_CUSTOM, True)
    return UNKNOWN


@native("torch", "compile")
def compiled(m: AbstractMachine, model: Value = MISSING, /, **options: Value) -> Value:
    """A compiled module acts as the module does, but its keys have a prefix."""
    if isinstance(model, Instance):
        m.store.write(model, _IS_CUSTOM, True)
    return transparent(m, model)


@native(MODULE, "load_state_dict", spread=True)
def load_state_dict(
    m: AbstractMachine,
    module: Value,
    /,
    state_dict: Value = UNKNOWN,
    strict: Value = True,
    assign: Value = False,
    **more: Value,
) -> Value:
    if isinstance(state_dict, Conditional):  # as the best weights so far, which start as None

        def load_one(option: Value) -> Value:
            return load_state_dict(m, module, option, strict, assign, **more)

        return each_option(m, state_dict, load_one, takes_none=False)
    m.possible_raises += 1
    wanted = _entries(m, module) if m.log.is_script and not more else None
    if wanted is not None and isinstance(state_dict, DictValue):
        _compare(m, wanted, state_dict, is_strict=strict is True)
    elif wanted and strict is True and (source := _source_of(state_dict)):
        _note(m, "load", (*source, frozenset(wanted)))
    # With `assign`, the module takes the given tensors, whatever their dtype and device.
    if (assign is not False or more) and isinstance(module, Instance):
        for tensor in movable_tensors(m, module):
            forget_tensor(m, tensor, ["dtype", "device"])
    return UNKNOWN


def _compare(
    m: AbstractMachine, wanted: dict[str, TensorValue], table: DictValue, *, is_strict: bool
) -> None:
    site, pairs = CallSite(m, f"{MODULE}.load_state_dict"), entries(m, table)
    given = {str(key): m.settle(value) for key, value in pairs or ()}
    missing, unexpected = (
        [key for key in one if key not in other and not key.endswith("num_batches_tracked")]
        for one, other in ((wanted, given), (given, wanted))
    )
    if pairs is not None and is_strict and (missing or unexpected):
        sides = (("lacks", missing), ("has the unexpected", unexpected))
        problem = " and ".join(f"{verb} {_listed(keys)}" for verb, keys in sides if keys)
        advice = f"; {_PREFIX_ADVICE}" if _differ_by_prefix(wanted, given) else ""
        m.reporter.error("parameters", f"the state dict given to {site.subject} {problem}{advice}")
        return
    for key, tensor in wanted.items():
        other = given.get(key)
        sizes = tensor.sizes, other.sizes if isinstance(other, TensorValue) else None
        if (
            sizes[0]
            and sizes[1]
            and sizes[0] != sizes[1]
            and all(type(n) is int for n in sizes[0] + sizes[1])
        ):
            shapes = f"{shape_text(site, sizes[0])} for {key}, got {shape_text(site, sizes[1])}"
            m.reporter.error("shape", f"{site.subject} expects {shapes}")
            return


_PREFIX_ADVICE: Final = (
    f"DataParallel and DistributedDataParallel put `{_PREFIX}` before each key, so save and load "
    "through the same module, such as `model.module`"
)


def _listed(keys: list[str]) -> str:
    more = f" and {len(keys) - _SHOWN} more" if keys[_SHOWN:] else ""
    return f"{'keys' if keys[1:] else 'key'} {', '.join(keys[:_SHOWN])}{more}"


def _differ_by_prefix(one: Collection[str], other: Collection[str]) -> bool:
    return any({_PREFIX + key for key in a} == set(b) for a, b in ((one, other), (other, one)))


def _kept(m: AbstractMachine, value: Value, device: Value = MISSING, depth: int = 0) -> Value:
    """Copy the dicts and tensors of a checkpoint, to this device if one is given."""
    value = m.settle(value)
    if isinstance(value, TensorValue):
        where = (
            value.device
            if device is MISSING
            else device
            if isinstance(device, DeviceValue)
            else None
        )
        return TensorValue(value.shape, value.dtype, where, value.requires_grad, value.layout)
    if isinstance(value, DictValue) and depth < _MAX_NESTING and entries(m, value) is not None:
        return m.new_dict(
            {key: _kept(m, item, device, depth + 1) for key, item in entries(m, value) or ()}
        )
    return UNKNOWN


@native("torch", "save", spread=True)
def save(
    m: AbstractMachine, /, obj: Value = UNKNOWN, f: Value = UNKNOWN, *args: Value, **options: Value
) -> None:
    m.possible_raises += 1
    if not m.log.is_script:
        return
    contents, old = _kept(m, obj), written_to(m, f)
    if path_text(f) is None:  # it may be any of the files
        for key in [key for key in m.world.slots if isinstance(key, tuple) and key[0] == "file"]:
            m.store.write(m.world, key, UNKNOWN)
    elif not is_similar(old, contents):
        note_written(m, f, contents)
    if isinstance(contents, DictValue):
        _note(m, "save", (path_text(f), contents))


@native("torch", "load")
def load(m: AbstractMachine, f: Value, map_location: Value = None, **options: Value) -> Value:
    m.possible_raises += 1
    device = MISSING if map_location is None else read_device(lower(m, map_location), None)
    if (contents := written_to(m, f)) is not MISSING:
        return _kept(m, contents, device)
    file = _Checkpoint(path_text(f), device if isinstance(device, DeviceValue) else None)
    return _part_of(m, file, ()) if m.is_in_script else UNKNOWN


def _part_of(m: AbstractMachine, file: _Checkpoint, keys: tuple[str, ...]) -> Value:
    part = new_instance(m, _LOADED)
    part.slots.update({_SOURCE: (file, keys), LOWERED: UNKNOWN})
    return part


def _source_of(value: Value) -> tuple[_Checkpoint, tuple[str, ...]] | None:
    """The file that a value was loaded from, and the keys that lead to it there."""
    slots = value.slots if isinstance(value, Instance) else {}
    match slots.get(_SOURCE):
        case (_Checkpoint(is_changed=False) as file, tuple(keys)) if REST not in slots:
            return file, keys
    return None


@native(_LOADED, "__getitem__")
def item(m: AbstractMachine, whole: Value, key: Value) -> Value:
    m.possible_raises += 1
    if not (isinstance(key, str) and (source := _source_of(whole))):
        return UNKNOWN
    file, keys = source
    file.keys_read.add((*keys, key)[0])
    return _part_of(m, file, (*keys, key))


@native(_LOADED, "__setitem__ __delitem__ pop update clear setdefault __eq__ __ne__", spread=True)
def change(m: AbstractMachine, whole: Value, /, *args: Value, **kwargs: Value) -> Value:
    if source := _source_of(whole):
        source[0].is_changed = True
    return UNKNOWN


@native(("torch", "torch.random", "torch.cuda"), "set_rng_state")
def set_rng_state(m: AbstractMachine, new_state: Value, *device: Value) -> None:
    source = _source_of(new_state)
    where = new_state.device if isinstance(new_state, TensorValue) else source and source[0].device
    if where and where.kind == "cuda":
        subject = CallSite(m, "torch.set_rng_state").subject
        m.reporter.error(
            "device", f"{subject} needs its state on the CPU, not on {where}; call .cpu() on it"
        )


@native(("torch", "torch.random", "torch.cuda"), "get_rng_state")
def get_rng_state(m: AbstractMachine, *device: Value) -> Value:
    return TensorValue((opaque(1),), DType.named("uint8"), CPU, False)


def _note(m: AbstractMachine, kind: str, facts: tuple[object, ...]) -> None:
    frame = users_frame(m)
    if frame and frame.node and not (m.path.is_suspect or m.modes.is_quiet):
        m.log.checkpoints[kind, Location(frame.module.source, frame.node)] = facts


def report_resume_keys(m: AbstractMachine) -> None:
    """Warn if the script could not resume from its own checkpoint, for the prefix of its keys."""
    noted = m.log.checkpoints.items()
    saves = [(place, facts) for (kind, place), facts in noted if kind == "save"]
    for (kind, place), facts in noted:
        if kind != "load" or facts[0].is_changed:
            continue
        file, keys, wanted = facts
        candidates = {}
        for at, (name, contents) in saves:
            is_whole = len(file.keys_read) > 1 and file.keys_read <= contents.slots.keys()
            if is_whole or (name is not None and name == file.name):
                for key in keys:
                    contents = getattr(contents, "slots", {}).get(key)
                candidates[at] = getattr(contents, "slots", {})
        if candidates and all(_differ_by_prefix(wanted, saved) for saved in candidates.values()):
            origin = place_text(next(iter(candidates)), place.source)
            message = f"the keys that {origin} saves are not this model's; {_PREFIX_ADVICE}"
            m.reporter.at(place, "warning", "parameters", message)
