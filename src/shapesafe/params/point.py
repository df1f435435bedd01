"""The point at which a function of a model is differentiated, and running the function there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from shapesafe.params.gradients import zeros_without_memory
from shapesafe.params.install import substituted, uncompiled
from shapesafe.params.matching import COMPUTE
from shapesafe.params.naming import Held, describe, held_parameters, model_name
from shapesafe.params.structures import map_tensors
from shapesafe.params.tuples import Dependent, Gradients, current_tensors
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.torch_compat.autograd import inside_transform
from shapesafe.torch_compat.containers import tensors_in
from shapesafe.torch_compat.modules import PlainWeightNorm, buffer_table, has_weight_norm


@dataclass(frozen=True)
class Point:
    """A value for each parameter. The trainable ones are variables; frozen ones are constants."""

    model: nn.Module
    held: Sequence[Held]
    values: Dependent[Any]
    free: tuple[int, ...]
    """The positions of the variables."""

    @classmethod
    def of(cls, model: nn.Module, at: object) -> Self:
        held = held_parameters(model)
        values = current = current_tensors(held)
        if at is not None:
            values = Dependent(
                current.matching(at, "the tensors in `at`", COMPUTE), current.name_table
            )
        free = tuple(
            position
            for position, value in enumerate(values)
            if value.requires_grad or _is_variable(current[position])
        )
        if not free:
            raise TensorTypeError(
                f"{model_name(model)} has no trainable parameters to differentiate by.", "grad"
            )
        return cls(model, held, values, free)

    def variables(self, create_graph: bool) -> list[Tensor]:
        """An enclosing transform must see through this one, so nothing is detached within it."""
        keep = create_graph or inside_transform()
        return [self.values[at] if keep else self.values[at].detach() for at in self.free]

    def leaves(self, create_graph: bool) -> list[Tensor]:
        """The variables for plain autograd: each a tensor of its own that requires grad."""
        return [
            value.clone() if value.requires_grad else value.detach().requires_grad_()
            for value in self.variables(create_graph)
        ]

    def fill(self, variables: Sequence[Any], constant: Callable[[Tensor], Any]) -> list[Any]:
        """One item for each parameter: a variable's from `variables`, or `constant(value)`."""
        given = dict(zip(self.free, variables, strict=True))
        return [given[at] if at in given else constant(v) for at, v in enumerate(self.values)]

    def gradients(self, found: Sequence[Tensor | None]) -> Gradients[Any]:
        complete = self.fill(found, lambda _: None)
        members = (
            zeros_without_memory(value, value.shape) if gradient is None else gradient
            for gradient, value in zip(complete, self.values, strict=True)
        )
        names = self.values.names
        unused = (name for name, found in zip(names, complete, strict=True) if found is None)
        return Gradients(members, self.values.name_table, unused)

    def installed(self, variables: Sequence[Tensor]) -> AbstractContextManager[None]:
        return substituted(self.held, self.fill(variables, lambda value: value))


class Carrier:
    """Takes a structure through torch.func, which accepts only tensors and knows few containers."""

    def __init__(self) -> None:
        self._structure: object = None

    def pack(self, structure: object) -> list[Tensor]:
        self._structure = structure
        return tensors_in(structure)

    def unpack(self, tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        return map_tensors(lambda _: next(remaining), self._structure)


def require_function(fn: object, transform: str) -> None:
    if not callable(fn):
        raise TypeError(f"{transform} takes a function fn(model, *batch) first, got {describe(fn)}")


def split_aux(result: object, has_aux: bool) -> tuple[Any, Any]:
    """What a function returned, as the part to differentiate and the part to hand on."""
    if not has_aux:
        return result, None
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(
            f"with has_aux=True, the function must return (value, aux); got {describe(result)}"
        )
    return result


@contextmanager
def buffers_kept(model: nn.Module) -> Iterator[None]:
    """Gives the model copies of its buffers to write to, and undoes its assignments.

    A cache must not go back without the length stored beside it, and a tensor that torch.func
    leaves in an attribute, such as a pruned weight, cannot be saved.
    """
    tables = [buffer_table(module) for module in model.modules()]
    buffers = [(table, key, value) for table in tables for key, value in table.items()]
    copies = {id(value): value.clone() for _, _, value in buffers if value is not None}
    attributes = [vars(module) for module in model.modules()]
    before = [(table, dict(table.items())) for table in tables + attributes]
    try:
        for table, key, value in buffers:
            table[key] = copies.get(id(value))
        yield
    finally:
        for table, entries in before:
            for key in set(table.keys()) - entries.keys():
                del table[key]
            for key, value in entries.items():
                table[key] = value


@contextmanager
def differentiable_kernels(model: nn.Module) -> Iterator[None]:
    """Avoids the fast kernels whose second or forward-mode derivative is missing or wrong."""
    with ExitStack() as stack:
        stack.enter_context(uncompiled(model))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        if any(map(has_weight_norm, model.modules())):
            stack.enter_context(PlainWeightNorm())
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            backends: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn]
            for backend in backends:
                stack.callback(setattr, backend, "enabled", backend.enabled)
                backend.enabled = False
        yield


def _is_variable(tensor: Tensor) -> bool:
    """Forward mode does not set `requires_grad` on the tensors that it lends a model."""
    lent = inside_transform() and not isinstance(tensor, nn.Parameter)
    return tensor.requires_grad or (lent and (tensor.is_floating_point() or tensor.is_complex()))
