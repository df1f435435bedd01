"""Putting other tensors in a model: for good, as values, or for one call."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from shapesafe.params.errors import mismatch
from shapesafe.params.gradients import storage_id
from shapesafe.params.matching import COMPUTE, COPY, EXACT
from shapesafe.params.naming import Held, held_parameters
from shapesafe.params.recomputation import no_recomputation
from shapesafe.params.tuples import M, Tensors, current_tensors
from shapesafe.torch_compat.modules import forget_cached_weights, is_compiled, parameter_table
from shapesafe.torch_compat.sharding import reshard
from shapesafe.torch_compat.tracing import untraced


@untraced
def replace_parameters(model: M, params: Tensors[M]) -> M:
    """Installs these `nn.Parameter` objects in the model, keeping its ties, and returns it.

    >>> model = nn.Linear(4, 2)
    >>> zeros = to_parameter(flatten_parameters(model).map(torch.zeros_like))
    >>> replace_parameters(model, zeros).bias is zeros["bias"]
    True

    Their signature must be the model's. An optimizer state made earlier then needs `rebind`;
    `update_parameters` avoids that. Everything is checked before anything is changed.
    """
    held = held_parameters(model)
    _refuse_shards(held, "replace_parameters")
    new = current_tensors(held).matching(params, "the new parameters", EXACT)
    first_use: dict[int, str] = {}
    problems = []
    for old, tensor in zip(held, new, strict=True):
        if not isinstance(tensor, nn.Parameter):
            problems.append(f"{old.name} is a plain tensor")
        elif (first := first_use.setdefault(id(tensor), old.name)) != old.name:
            problems.append(f"{old.name} is the same object as {first}, which would tie them")
    if problems:
        raise mismatch(
            "replace_parameters needs a separate nn.Parameter for each parameter",
            problems,
            "Make them with to_parameter, or copy the values in with update_parameters.",
        )
    for old, tensor in zip(held, new, strict=True):
        for module, key in old.places:
            setattr(module, key, tensor)
    return model


@untraced
def update_parameters(model: M, tensors: Tensors[M]) -> M:
    """Copies these values into the model's parameters, and returns the model.

    >>> model = nn.Linear(4, 2)
    >>> update_parameters(model, flatten_parameters(model).map(torch.zeros_like)).bias.tolist()
    [0.0, 0.0]

    The parameters stay the same objects, so optimizers carry on. The values may be on another
    device. Everything is checked before anything is changed. Buffers are not copied.
    """
    targets = current_tensors(held_parameters(model))
    values = targets.matching(tensors, "the new values", COPY)
    overwritten = {storage_id(target) for target in targets} - {None}
    with torch.no_grad():
        sources = [
            # A view of a parameter would change before its turn came.
            value.clone() if storage_id(value) in overwritten else _laid_out_as(target, value)
            for target, value in zip(targets, values, strict=True)
        ]
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)
    reshard(model)  # gathered copies would miss the change
    return model


@untraced
def call_with(model: M, tensors: Tensors[M], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the model with these tensors in place of its parameters, differentiably.

    >>> model = nn.Linear(4, 2)
    >>> call_with(model, flatten_parameters(model).map(torch.ones_like), torch.ones(4))
    tensor([5., 5.])

    Buffers behave as in any call: batch norm in training mode updates its statistics.
    """
    held = held_parameters(model)
    values = current_tensors(held).matching(tensors, "the tensors given to call_with", COMPUTE)
    with substituted(held, values), uncompiled(model), no_recomputation(held, values):
        return model(*args, **kwargs)


@contextmanager
def substituted(held: Sequence[Held], tensors: Sequence[Tensor]) -> Iterator[None]:
    """Lends each parameter's places to a tensor, which need not be an `nn.Parameter`."""
    _refuse_shards(held, "running a model on other tensors")

    def put(values: Sequence[Tensor]) -> None:
        for parameter, value in zip(held, values, strict=True):
            for module, key in parameter.places:
                parameter_table(module)[key] = value

    try:
        put(tensors)
        yield
    finally:
        put([parameter.tensor for parameter in held])
        for module in {module for parameter in held for module, _ in parameter.places}:
            forget_cached_weights(module)


def uncompiled(model: nn.Module) -> AbstractContextManager[object]:
    """Runs compiled modules eagerly, since a compiled graph has no second derivative."""
    if not any(map(is_compiled, model.modules())):
        return nullcontext()
    eager: AbstractContextManager[object] = torch.compiler.set_stance("force_eager")
    return eager


def _refuse_shards(held: Sequence[Held], action: str) -> None:
    if managed := [each.name for each in held if each.managed]:
        raise mismatch(
            f"{action} is not possible under FSDP, which gathers its own parameters in each call",
            [f"{name} is sharded" for name in managed],
            "Copy values in with update_parameters instead.",
        )


def _laid_out_as(target: Tensor, value: Tensor) -> Tensor:
    if value.layout == target.layout:
        return value
    if target.layout == torch.strided:
        return value.to_dense()
    return value.to_sparse(layout=target.layout)
