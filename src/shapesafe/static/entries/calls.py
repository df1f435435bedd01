"""The call from which a function is checked on its own."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from shapesafe.spec.shapes import Named
from shapesafe.spec.sizes import symbol
from shapesafe.static.entries.arguments import Arguments, parameter_names
from shapesafe.static.entries.instances import device_of
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.types import DIM, InstancePattern, TensorPattern, tensor_types
from shapesafe.static.language.contracts import annotations_of, new_bindings
from shapesafe.static.language.functions import run_function
from shapesafe.static.library.pytorch.autograd import FUNCTION
from shapesafe.static.library.pytorch.module import convert
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import FunctionHints, FunctionValue, Instance
from shapesafe.static.objects.heap import MISSING, REST
from shapesafe.static.reporting.reporter import RunContext
from shapesafe.static.values import ANY_DEVICE, UNKNOWN, DeviceValue, Many, TensorValue, Value


@dataclass
class PreparedCall:
    m: AbstractMachine
    function: FunctionValue
    arguments: dict[str, Value]
    receiver: Value
    bindings: AxisBindings
    result: Value = UNKNOWN
    """That of the latest run."""

    def __call__(self) -> None:
        m, spec = self.m, self.function.node.args
        variables: dict[Hashable, Value] = dict(self.arguments.items())
        if spec.vararg:
            variables[spec.vararg.arg] = Many()
        if spec.kwarg:
            variables[spec.kwarg.arg] = m.new_dict({REST: UNKNOWN})
        self.result = UNKNOWN  # in case it raises
        self.result = run_function(m, self.function, variables, self.receiver, self.bindings.copy())
        if m.log.has_unread_guard:
            m.reporter.run.undecided.clear()


def prepare_call(m: AbstractMachine, function: FunctionValue, run: RunContext) -> PreparedCall:
    """Make the arguments once, so that every run of the call has the same symbols."""
    contract, instance = annotations_of(m, function), run.instance
    names = parameter_names(function)
    receiver = _receiver(function, instance) if names else MISSING
    given: dict[str, Value] = {} if receiver is MISSING else {names[0]: receiver}
    device = None
    m.modes = m.modes.without_defaults(m.main.index.default_setters)
    if seen := m.callers_modes.get(function.node):
        joined = m.modes.join(seen)
        m.modes = replace(m.modes, grad_enabled=joined.grad_enabled, autocast=joined.autocast)
    if contract.has_shapes:
        device = _place(m, contract, instance)
    elif names:  # its callers may have set anything
        m.modes = replace(m.modes, grad_enabled=None)
    bindings = new_bindings(m, receiver, given)
    arguments = Arguments(m, bindings, device, is_thorough=contract.has_shapes)
    _name_axes(m, contract, bindings)
    given |= arguments.of_function(function, skip=len(given))
    for value in given.values():
        if isinstance(value, TensorValue) and value.rank is not None:
            value.order = tuple(range(value.rank))  # a warning needs only one allowed input
    run.axes.update(bindings.axes.values())
    run.is_modular = run.is_modular or arguments.has_trusted_model
    return PreparedCall(m, function, given, receiver, bindings)


def _receiver(function: FunctionValue, instance: Instance | None) -> Value:
    decorators = {getattr(node, "id", "") for node in getattr(function.node, "decorator_list", ())}
    if instance is None or "staticmethod" in decorators:
        return MISSING
    if "classmethod" in decorators or function.name in ("__new__", "__init_subclass__"):
        return instance.cls
    return UNKNOWN if FUNCTION in instance.cls.ancestry else instance  # its first is the context


def _place(
    m: AbstractMachine, contract: FunctionHints, instance: Instance | None
) -> DeviceValue | None:
    """Return the device of the unmarked inputs, and move the module there if it is unmoved."""
    home = device_of(m, instance) if instance else MISSING
    if home is not MISSING:
        return home if isinstance(home, DeviceValue) else None
    types = [found for hint in contract.parameters.values() for found in tensor_types(hint)]
    marked = {DeviceValue(t.device.kind, t.device.index) for t in types if t.device}
    device = None if len(marked) > 1 else marked.pop() if marked else ANY_DEVICE
    convert(m, instance, device)
    return device


def _name_axes(m: AbstractMachine, contract: FunctionHints, bindings: AxisBindings) -> None:
    """Bind the plain axes of the tensor arguments, unless a `Dim` may do so."""
    hints = contract.parameters
    if any(hint is DIM or isinstance(hint, InstancePattern) for hint in hints.values()):
        return
    for name, hint in hints.items():
        axes = hint.type.shape.axes if isinstance(hint, TensorPattern) and hint.type else ()
        for axis in axes:
            if isinstance(axis, Named) and axis.name not in bindings.axes:
                size = m.axes.setdefault(axis.name, symbol(axis.name))
                bindings.bind(axis.name, size, f"argument {name}")
