"""torch's optimizers, for where their state is; and `GradScaler`, for the order of its calls."""

import math
from dataclasses import replace
from typing import Final

from shapesafe.static.language.subscripts import set_item
from shapesafe.static.library.pytorch.modes import has_gpu
from shapesafe.static.machine.forgetting import forget, forget_effects
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import Native, native, native_property, new_instance
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.definitions import DictValue, Instance
from shapesafe.static.objects.heap import REST, ListValue, Location, Sentinel
from shapesafe.static.reporting.reporter import users_frame
from shapesafe.static.state.aliases import escape
from shapesafe.static.values import UNKNOWN, DeviceValue, TensorValue, Value

_OPTIMIZER: Final = "torch.optim.optimizer.instance"
_SCALER: Final = "torch.amp.scaler.instance"
_WITH_STATE: Final = "Adam AdamW Adamax NAdam RAdam Adadelta Adagrad RMSprop"
_PARAMETERS: Final = Sentinel("parameters")
_STATE_DEVICE: Final = Sentinel("state device")
_IS_SCALING: Final = Sentinel("is scaling")
_CLIPPED: Final = ("scaler", "clipped")


def _maker(name: str) -> Native:
    def make(
        m: AbstractMachine, /, params: Value = UNKNOWN, *args: Value, **options: Value
    ) -> Value:
        items = params.items if isinstance(params, ListValue) else params
        escape(m, items)  # `param_groups` leads to them
        given = items if isinstance(items, tuple) else ()
        momentum = args[1] if len(args) > 1 else options.get("momentum")
        has_state = name != "SGD" or (isinstance(momentum, float) and momentum > 0)
        optimizer = new_instance(m, _OPTIMIZER)
        # A frozenset is never looked into, so forgetting the optimizer leaves the model known.
        tensors = (one for one in given if isinstance(one, TensorValue) and has_state)
        optimizer.slots.update({_PARAMETERS: frozenset(tensors), _STATE_DEVICE: None})
        if name == "Adagrad":
            place_state(m, optimizer)
        return optimizer

    return make


for _name in ("SGD", *_WITH_STATE.split()):
    native("torch.optim", _name, spread=True)(_maker(_name))


def _device_of(m: AbstractMachine, optimizer: Instance) -> Value:
    """The one kind of device that the trainable parameters are on now."""
    held = optimizer.slots[_PARAMETERS]
    tensors = [m.settle(one) for one in held] if isinstance(held, frozenset) else []
    kinds = {t.device and t.device.kind for t in tensors if isinstance(t, TensorValue)}
    return (len(kinds) == 1 and kinds.pop()) or UNKNOWN


@native(_OPTIMIZER, "load_state_dict")
def place_state(m: AbstractMachine, optimizer: Instance, state_dict: Value = None) -> None:
    m.store.write(optimizer, _STATE_DEVICE, _device_of(m, optimizer))


@native_property(_OPTIMIZER, "state")
def state(m: AbstractMachine, optimizer: Instance) -> Value:
    m.store.write(optimizer, _STATE_DEVICE, UNKNOWN)  # the program may move it by hand
    return UNKNOWN


@native(_OPTIMIZER, "step")
def step(m: AbstractMachine, optimizer: Instance, closure: Value = None) -> Value:
    forget_effects(m, closure)
    old, new = optimizer.slots[_STATE_DEVICE], _device_of(m, optimizer)
    if isinstance(old, str) and isinstance(new, str) and old != new and REST not in optimizer.slots:
        m.reporter.error(
            "device",
            f"the optimizer's state is on {old}, but its parameters have since moved to {new}; "
            "move the model before the optimizer is loaded or takes a step",
        )
    m.store.write(optimizer, _STATE_DEVICE, new)
    return UNKNOWN


@native("torch.amp", "GradScaler")
def new_scaler(m: AbstractMachine, device: Value = "cuda", **options: Value) -> Value:
    is_on = m.log.is_script and m.path.decide(m.truth(options.get("enabled", True)))
    kind = device.kind if isinstance(device, DeviceValue) else device
    if not (is_on and (kind == "cpu" or (kind == "cuda" and has_gpu(m)))):
        return UNKNOWN
    scaler = new_instance(m, _SCALER, stages=m.new_dict({}))
    scaler.slots[_IS_SCALING] = False
    return scaler


@native("torch.cuda.amp", "GradScaler")
def new_cuda_scaler(m: AbstractMachine, **options: Value) -> Value:
    return new_scaler(m, "cuda", **options)


def _stage(m: AbstractMachine, scaler: Instance, optimizer: Value) -> Value:
    """None, "unscaled" or "stepped": what was done for this optimizer since the last update."""
    return m.call_method(m.attribute(scaler, "stages"), "get", optimizer)


def _refuse(m: AbstractMachine, scaler: Instance, problem: str) -> None:
    if m.log.is_script and m.fuel > 0 and REST not in scaler.slots:
        order = "each step goes scale(loss).backward(), unscale_ if you clip, step, update"
        m.reporter.error("grad", f"{CallSite(m, _SCALER).subject} {problem}; {order}")
    forget(m, [scaler])


def _advance(m: AbstractMachine, scaler: Instance, optimizer: Value, stage: str) -> None:
    before = _stage(m, scaler, optimizer)
    if m.settle(scaler.slots[_IS_SCALING]) is False:
        _refuse(m, scaler, "comes before any loss was scaled")
    elif before in (stage, "stepped"):
        _refuse(m, scaler, f"has already {before} this optimizer since the last update()")
    set_item(m, m.attribute(scaler, "stages"), optimizer, stage)


@native(_SCALER, "scale")
def scale(m: AbstractMachine, scaler: Instance, outputs: Value) -> Value:
    m.store.write(scaler, _IS_SCALING, True)
    m.store.write(m.world, _CLIPPED, None)
    return replace(outputs, dtype=None) if isinstance(outputs, TensorValue) else UNKNOWN


@native(_SCALER, "unscale_")
def unscale(m: AbstractMachine, scaler: Instance, optimizer: Value) -> None:
    _advance(m, scaler, optimizer, "unscaled")


@native(_SCALER, "step")
def scaled_step(m: AbstractMachine, scaler: Instance, optimizer: Value) -> Value:
    clip = m.world.slots.get(_CLIPPED)
    stages = m.attribute(scaler, "stages")
    if isinstance(clip, Location) and isinstance(stages, DictValue) and not stages.slots:
        message = (
            "this clips gradients that are still scaled; call scaler.unscale_(optimizer) first"
        )
        if not (m.modes.is_quiet or m.path.is_suspect):
            m.reporter.at(clip, "warning", "grad", message)
    _advance(m, scaler, optimizer, "stepped")
    return m.call_method(optimizer, "step")


@native(_SCALER, "update")
def update(m: AbstractMachine, scaler: Instance, new_scale: Value = None) -> None:
    stages = m.attribute(scaler, "stages")
    if new_scale is None and isinstance(stages, DictValue) and not stages.slots:
        _refuse(m, scaler, "comes with no scaler.step(optimizer) before it")
    elif isinstance(stages, DictValue):
        m.call_method(stages, "clear")


@native("torch._shapesafe", "note_clipping")
def note_clipping(m: AbstractMachine, limit: Value) -> None:
    """A limit that is computed may allow for the scale, and an infinite one only measures."""
    frame = users_frame(m)
    if frame and frame.node and isinstance(limit, int | float) and limit < math.inf:
        m.store.write(m.world, _CLIPPED, Location(frame.module.source, frame.node))
