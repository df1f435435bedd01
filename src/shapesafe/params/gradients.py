"""Gradients as values, typed by the parameter list."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, overload

import torch
from torch import Tensor

from shapesafe.params.losses import (
    graph_nodes,
    require_loss,
    require_scalar,
    require_visible_graph,
    unreached_error,
)
from shapesafe.params.structures import Leaf, map_leaves, require_structure
from shapesafe.params.tuples import Gradients, M, TensorTuple
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.torch_compat.autograd import inside_transform
from shapesafe.torch_compat.containers import tensors_in
from shapesafe.torch_compat.sharding import is_sharded
from shapesafe.torch_compat.tracing import untraced

S = TypeVar("S")

_PLACEHOLDER = "shapesafe_unused"


@overload
def grad(
    loss: Tensor,
    params: TensorTuple[M, Tensor],
    create_graph: bool = False,
    retain_graph: bool | None = None,
) -> Gradients[M]: ...
@overload
def grad(
    loss: Tensor, params: M, create_graph: bool = False, retain_graph: bool | None = None
) -> Gradients[M]: ...
@overload
def grad(
    loss: Tensor, params: Tensor, create_graph: bool = False, retain_graph: bool | None = None
) -> Tensor: ...
@overload
def grad(
    loss: Tensor,
    params: Iterator[Tensor],
    create_graph: bool = False,
    retain_graph: bool | None = None,
) -> tuple[Tensor, ...]: ...
@overload
def grad(
    loss: Tensor, params: S, create_graph: bool = False, retain_graph: bool | None = None
) -> S: ...
@untraced
def grad(
    loss: object, params: object, create_graph: bool = False, retain_graph: bool | None = None
) -> Any:
    """The gradient of a scalar loss, in the structure and with the types of `params`.

    >>> model = nn.Linear(4, 2)
    >>> grads = grad(model(torch.ones(4)).sum(), flatten_parameters(model))
    >>> grads["bias"]
    tensor([1., 1.])

    `params` is a parameter tuple, a model, a tensor, or a structure of these. A frozen or unused
    parameter reads as zeros that take no memory. With `create_graph`, the gradients can be
    differentiated again; with `retain_graph`, the loss can. `.grad` is left alone.
    """
    structure = require_structure(params, "grad")
    tensors = tensors_in(structure)
    if tensors:
        with torch.set_grad_enabled(create_graph or torch.is_grad_enabled()):
            found = _differentiate(require_loss(loss), tensors, create_graph, retain_graph)
    elif isinstance(structure, tuple | list) and any(isinstance(v, str) for v in structure):
        raise TypeError("grad takes the tensors themselves, not names: use params[name].")
    else:
        require_scalar(loss)
        found = {}

    def gradient(tensor: Tensor) -> Tensor:
        in_graph = create_graph and tensor.requires_grad
        if id(tensor) not in found:
            return zeros_without_memory(tensor, tensor.shape, requires_grad=in_graph)
        return _attached(found[id(tensor)], tensor) if in_graph else found[id(tensor)].detach()

    def convert(leaf: Leaf) -> Leaf:
        if isinstance(leaf, Tensor):
            return gradient(leaf)
        unused = (name for name, tensor in leaf.items() if id(tensor) not in found)
        return Gradients(map(gradient, leaf), leaf.name_table, unused)

    with torch.set_grad_enabled(create_graph or torch.is_grad_enabled()):
        return map_leaves(convert, structure)


def zeros_without_memory(like: Tensor, shape: Sequence[int], requires_grad: bool = False) -> Tensor:
    if like.layout != torch.strided:
        zero = torch.zeros((), dtype=like.dtype, device=like.device, requires_grad=requires_grad)
    else:
        zero = like.new_zeros((), requires_grad=requires_grad)
    zeros = zero.expand(shape)
    setattr(zeros, _PLACEHOLDER, True)
    return zeros


def is_placeholder(gradient: Tensor) -> bool:
    """Whether these zeros stand for no gradient. It holds outside a `Gradients` tuple too."""
    return hasattr(gradient, _PLACEHOLDER)


def unshared(
    gradients: Sequence[Tensor | None], outside: Sequence[Tensor] = ()
) -> list[Tensor | None]:
    """Each with memory of its own, so that scaling them in place scales each number once.

    Autograd gives both terms of a sum the same tensor, and `.sum()` an expanded one.
    """
    if inside_transform():
        return list(gradients)
    taken = set(map(storage_id, outside))

    def own(gradient: Tensor | None) -> Tensor | None:
        if gradient is None or (storage := storage_id(gradient)) is None:
            return gradient
        if storage in taken or 0 in gradient.stride():
            return gradient.clone()
        taken.add(storage)
        return gradient

    return [own(gradient) for gradient in gradients]


def storage_id(tensor: Tensor) -> int | None:
    return id(tensor.untyped_storage()) if tensor.layout == torch.strided else None


def _differentiate(
    loss: Tensor, tensors: Sequence[Tensor], create_graph: bool, retain_graph: bool | None
) -> dict[int, Tensor]:
    """The gradients that exist, by the id of their tensor."""
    wanted = {id(tensor): tensor for tensor in tensors if tensor.requires_grad}
    if not wanted:
        raise TensorTypeError(
            "the loss reaches none of the tensors given to grad: they are all frozen or detached.",
            "grad",
        )
    inputs = list(wanted.values())
    values: Sequence[Tensor | None]
    if _gathered_by_fsdp(loss, inputs):
        values = _through_backward(loss, inputs, create_graph, retain_graph)
    else:
        values = torch.autograd.grad(
            loss, inputs, create_graph=create_graph, retain_graph=retain_graph, allow_unused=True
        )
        if any(value is None for value in values):
            require_visible_graph([loss])
    values = unshared(values)
    found = {key: value for key, value in zip(wanted, values, strict=True) if value is not None}
    if not found:
        raise unreached_error("the tensors given to grad")
    return found


def _gathered_by_fsdp(loss: Tensor, inputs: Sequence[Tensor]) -> bool:
    """FSDP's shards are not in the graph: a hook writes their `.grad` in the backward pass."""
    shards = {id(tensor) for tensor in inputs if tensor.is_leaf and is_sharded(tensor)}
    return bool(shards) and not any(id(leaf) in shards for _, leaf in graph_nodes(loss))


def _through_backward(
    loss: Tensor, inputs: Sequence[Tensor], create_graph: bool, retain_graph: bool | None
) -> list[Tensor | None]:
    if create_graph:
        raise TensorTypeError("FSDP's sharded parameters have no second derivative.", "grad")
    before = [tensor.grad for tensor in inputs]
    try:
        for tensor in inputs:
            tensor.grad = None
        torch.autograd.backward(loss, retain_graph=retain_graph)
        return [tensor.grad for tensor in inputs]
    finally:
        for tensor, old in zip(inputs, before, strict=True):
            tensor.grad = old


def _attached(gradient: Tensor, tensor: Tensor) -> Tensor:
    """Autograd leaves a constant gradient out of the graph, though its derivative is just zero."""
    if gradient.requires_grad or gradient.layout != torch.strided:
        return gradient
    return torch.where(gradient.new_ones((), dtype=torch.bool), gradient, tensor)
