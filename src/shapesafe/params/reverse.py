"""Reverse-mode transforms of a function `fn(model, *batch)`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, overload

import torch
from torch import Tensor, nn

from shapesafe.params.gradients import grad, unshared
from shapesafe.params.losses import require_scalar, require_visible_graph
from shapesafe.params.naming import describe
from shapesafe.params.point import (
    Carrier,
    Point,
    buffers_kept,
    differentiable_kernels,
    require_function,
    split_aux,
)
from shapesafe.params.signature import ParameterType
from shapesafe.params.structures import detached
from shapesafe.params.tuples import Dependent, Gradients, M, Tensors
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.torch_compat.autograd import inside_transform
from shapesafe.torch_compat.containers import tensors_in
from shapesafe.torch_compat.modules import unwrap
from shapesafe.torch_compat.tracing import untraced

P = ParamSpec("P")
Aux = TypeVar("Aux")
Out = TypeVar("Out")


@overload
def value_and_grad(
    fn: Callable[Concatenate[M, P], Tensor],
    has_aux: Literal[False] = False,
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> Callable[Concatenate[M, P], tuple[Tensor, Gradients[M]]]: ...
@overload
def value_and_grad(
    fn: Callable[Concatenate[M, P], tuple[Tensor, Aux]],
    has_aux: Literal[True],
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> Callable[Concatenate[M, P], tuple[tuple[Tensor, Aux], Gradients[M]]]: ...
def value_and_grad(
    fn: Callable[..., Any], has_aux: bool = False, at: object = None, create_graph: bool = False
) -> Callable[..., Any]:
    """Turns a loss function `fn(model, *batch)` into one that also returns the gradients.

    >>> def loss(model, x):
    ...     return model(x).sum()
    >>> value, grads = value_and_grad(loss)(nn.Linear(4, 2), torch.ones(4))
    >>> grads["bias"]
    tensor([1., 1.])

    With `has_aux`, `fn` returns `(loss, aux)` and the result is `((loss, aux), grads)`. With `at`,
    the model runs on those tensors in place of its parameters. With `create_graph`, the results
    stay in the graph. Buffers behave as in any call, and `.grad` is left alone.
    """

    require_function(fn, "value_and_grad")

    @untraced
    def transformed(model: nn.Module, /, *batch: Any, **keywords: Any) -> Any:
        def evaluate() -> tuple[Tensor, Any]:
            result = fn(model, *batch, **keywords)
            if isinstance(result, tuple) and not has_aux:
                raise TensorTypeError(
                    "the loss must be a scalar tensor, got a tuple. "
                    "If the function returns (loss, aux), pass has_aux=True."
                )
            loss, aux = split_aux(result, has_aux)
            return require_scalar(loss), aux

        point = Point.of(model, at)
        if inside_transform():
            loss, aux, grads = _nested(point, evaluate)
        else:
            with torch.enable_grad(), ExitStack() as stack:
                if create_graph:
                    stack.enter_context(differentiable_kernels(model))
                variables = point.values
                if at is not None:
                    leaves = point.leaves(create_graph)
                    stack.enter_context(point.installed(leaves))
                    variables = Dependent(
                        point.fill(leaves, lambda value: value), variables.name_table
                    )
                loss, aux = evaluate()
                grads = grad(loss, variables, create_graph)
            if not create_graph:
                loss, aux = loss.detach(), detached(aux)
        return ((loss, aux) if has_aux else loss), grads

    return transformed


@overload
def vjp(
    fn: Callable[..., Out],
    model: M,
    /,
    *batch: Any,
    has_aux: Literal[False] = False,
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> tuple[Out, Callable[[Out], Gradients[M]]]: ...
@overload
def vjp(
    fn: Callable[..., tuple[Out, Aux]],
    model: M,
    /,
    *batch: Any,
    has_aux: Literal[True],
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> tuple[Out, Callable[[Out], Gradients[M]], Aux]: ...
@untraced
def vjp(
    fn: Callable[..., Any],
    model: nn.Module,
    /,
    *batch: Any,
    has_aux: bool = False,
    at: object = None,
    create_graph: bool = False,
) -> tuple[Any, ...]:
    """The output of `fn(model, *batch)`, and a function from its cotangent to the gradients.

    >>> out, pullback = vjp(lambda model, x: model(x), nn.Linear(4, 2), torch.ones(4))
    >>> pullback(torch.tensor([1.0, 0.0]))["bias"]
    tensor([1., 0.])

    The output may be a structure of tensors, and a cotangent has its types. The pullback can be
    called many times. With `has_aux`, `aux` comes third. Buffers are left unchanged.
    """
    require_function(fn, "vjp")
    point = Point.of(model, at)
    # Plain autograd, unlike torch.func, tells an unused parameter from a zero gradient.
    with torch.enable_grad():
        leaves = point.leaves(create_graph)

    def lent() -> ExitStack:
        """Also around the backward pass, in which a checkpointed layer runs again."""
        with ExitStack() as stack:
            stack.enter_context(torch.enable_grad())
            stack.enter_context(differentiable_kernels(model))
            stack.enter_context(buffers_kept(model))
            stack.enter_context(point.installed(leaves))
            return stack.pop_all()

    with lent():
        output, aux = split_aux(fn(unwrap(model), *batch), has_aux)
    outputs = tensors_in(output)
    if not any(tensor.requires_grad for tensor in outputs):
        raise TensorTypeError(
            "the function given to vjp returned no tensor in the autograd graph.", "grad"
        )

    @untraced
    def pullback(cotangent: object) -> Gradients[Any]:
        pairs = zip(outputs, _cotangents(output, cotangent), strict=True)
        tensors, weights = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        with lent():
            found = torch.autograd.grad(
                tensors, leaves, weights, True, create_graph=create_graph, allow_unused=True
            )
            if any(gradient is None for gradient in found):
                require_visible_graph(tensors)
            return point.gradients(unshared(found, outside=weights))

    value, aux = (output, aux) if create_graph else (detached(output), detached(aux))
    return (value, pullback, aux) if has_aux else (value, pullback)


def _nested(
    point: Point, evaluate: Callable[[], tuple[Tensor, Any]]
) -> tuple[Tensor, Any, Gradients[Any]]:
    """Within `jvp` or `vmap`, only torch.func can differentiate, and it allows no writes."""
    carrier = Carrier()

    def at(variables: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        with buffers_kept(point.model), point.installed(variables):
            loss, aux = evaluate()
        return loss.reshape(()), carrier.pack(aux)

    found, (loss, packed) = torch.func.grad_and_value(at, has_aux=True)(point.variables(True))
    return loss, carrier.unpack(packed), point.gradients(found)


def _cotangents(output: object, cotangent: object) -> list[Tensor]:
    if isinstance(output, Mapping) and isinstance(cotangent, Mapping):
        cotangent = {key: cotangent.get(key) for key in output} | dict(cotangent)
    outputs, given = tensors_in(output), tensors_in(cotangent)
    expected, got = (
        ", ".join(ParameterType.of("", tensor).show(["device"]) for tensor in tensors)
        for tensors in (outputs, given)
    )
    if expected != got:
        same_shapes = [t.shape for t in outputs] == [t.shape for t in given]
        same_dtypes = [t.dtype for t in outputs] == [t.dtype for t in given]
        raise TensorTypeError(
            f"the cotangent must have the output's type: expected {expected}, "
            f"got {got or describe(cotangent)}",
            "shape" if not same_shapes else "device" if same_dtypes else "dtype",
        )
    return given
