"""The call from which a function is checked on its own."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from shapesafe.static.entries.arguments import Arguments, parameter_names
from shapesafe.static.entries.instances import home_of
from shapesafe.static.hints.types import tensor_types
from shapesafe.static.language.contracts import contract_of, new_bindings
from shapesafe.static.language.functions import run_function
from shapesafe.static.library.pytorch.module import convert
from shapesafe.static.machine.state import Machine
from shapesafe.static.objects.callables import Contract, Function
from shapesafe.static.objects.heap import MISSING, REST, Instance, Many
from shapesafe.static.values import ANY_DEVICE, UNKNOWN, Device, Value


def prepare_call(m: Machine, function: Function, instance: Instance | None) -> Callable[[], Value]:
    """Make the arguments once, so that every run of the call has the same symbols."""
    contract = contract_of(m, function)
    names, spec = parameter_names(function), function.node.args
    receiver = _receiver(function, instance) if names else MISSING
    given: dict[str, Value] = {} if receiver is MISSING else {names[0]: receiver}
    device = None
    if contract.has_shapes:
        device = _place(m, contract, instance)
    elif names:  # its callers may have set anything
        m.modes = replace(m.modes, grad_enabled=None)
    bindings = new_bindings(m, receiver, given)
    arguments = Arguments(m, bindings, device, is_thorough=contract.has_shapes)
    given |= arguments.of_function(function, skip=len(given))

    def call() -> Value:
        variables: dict[Hashable, Value] = dict(given.items())
        if spec.vararg:
            variables[spec.vararg.arg] = Many()
        if spec.kwarg:
            variables[spec.kwarg.arg] = m.new_dict({REST: UNKNOWN})
        return run_function(m, function, variables, receiver, bindings.copy())

    return call


def _receiver(function: Function, instance: Instance | None) -> Value:
    decorators = {getattr(node, "id", "") for node in getattr(function.node, "decorator_list", ())}
    if instance is None or "staticmethod" in decorators:
        return MISSING
    if "classmethod" in decorators or function.name in ("__new__", "__init_subclass__"):
        return instance.cls
    return instance if parameter_names(function)[0] != "ctx" else UNKNOWN


def _place(m: Machine, contract: Contract, instance: Instance | None) -> Device | None:
    """The device of the unmarked inputs, to which a module that is still at home is moved."""
    home = home_of(m, instance) if instance else MISSING
    if home is not MISSING:
        return home if isinstance(home, Device) else None
    types = [found for hint in contract.parameters.values() for found in tensor_types(hint)]
    marked = {Device(t.device.kind, t.device.index) for t in types if t.device}
    device = None if len(marked) > 1 else marked.pop() if marked else ANY_DEVICE
    convert(m, instance, device)
    return device
