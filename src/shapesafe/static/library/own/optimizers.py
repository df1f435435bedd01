"""Optimizer states, which belong to one list of parameters; and what else takes a model."""

from dataclasses import replace
from typing import Final

from shapesafe.static.library.own.parameters import (
    Named,
    named_tensors,
    require_same_list,
    require_tensors_of,
)
from shapesafe.static.library.pytorch.module import convert
from shapesafe.static.library.pytorch.tensors import require_loss
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.callables import Bound, Descriptor, External
from shapesafe.static.objects.definitions import ClassValue, FunctionValue, Instance
from shapesafe.static.objects.heap import Sentinel
from shapesafe.static.values import UNKNOWN, TensorValue, Value

_MADE_FOR: Final = Sentinel("made for")
_ADVICE: Final = "make a state for this model with init_optimizer, or call state.rebind(model)"


def _new_state(m: AbstractMachine, model: Value) -> Value:
    cls = ClassValue(m.store.clock, "OptimizerState", None)
    cls.is_open = True
    cls.slots["rebind"] = Descriptor("method", External("shapesafe.OptimizerState.rebind", True))
    state = Instance(m.store.clock, cls)
    _remember(m, state, model)
    return state


def _remember(m: AbstractMachine, state: Instance, model: Value) -> None:
    """Copies, as the model's own tensors may be cast later."""
    named = named_tensors(m, model)
    m.store.write(state, _MADE_FOR, named and tuple((name, replace(t)) for name, t in named))


def _made_for(state: Value) -> Named | None:
    pairs = state.slots.get(_MADE_FOR) if isinstance(state, Instance) else None
    is_known = isinstance(pairs, tuple) and all(isinstance(pair[1], TensorValue) for pair in pairs)
    return pairs if is_known and isinstance(pairs, tuple) else None


@native("shapesafe", "init_optimizer")
def init_optimizer(m: AbstractMachine, options: Value, model: Value, groups: Value = None) -> Value:
    return _new_state(m, model)


@native("shapesafe", "adopt")
def adopt(m: AbstractMachine, torch_optimizer: Value, model: Value) -> Value:
    return _new_state(m, model)


@native("shapesafe.OptimizerState", "rebind")
def rebind(m: AbstractMachine, state: Instance, model: Value) -> Value:
    _remember(m, state, model)
    return state


@native("shapesafe", "run_step")
def run_step(m: AbstractMachine, model: Value, state: Value, loss: Value) -> Value:
    if require_same_list(m, model, _made_for(state), "the state of", _ADVICE):
        value = m.call(loss, (model,), {}) if isinstance(loss, FunctionValue | Bound) else loss
        if isinstance(value, TensorValue):
            require_loss(m, value)
    return model, state


@native("shapesafe", "apply_gradients")
def apply_gradients(m: AbstractMachine, model: Value, state: Value, grads: Value) -> Value:
    if require_same_list(m, model, _made_for(state), "the state of", _ADVICE):
        require_tensors_of(m, model, grads)
    return model, state


@native("shapesafe", "train", spread=True)
def train(m: AbstractMachine, model: Value, optimizer: Value = None, **options: Value) -> Value:
    require_same_list(m, model, _made_for(optimizer), "the state of", _ADVICE)
    if options.get("device") is not None:
        convert(m, model, device=None)
    return UNKNOWN


@native("shapesafe", "preflight save_checkpoint load_checkpoint", spread=True)
def keeps_the_types(m: AbstractMachine, /, *args: Value, **kwargs: Value) -> Value:
    return UNKNOWN
