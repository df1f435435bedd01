"""Directional derivatives, Jacobians and Hessians of a function `fn(model, *batch)`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, overload

import torch
from torch import Tensor, nn

from shapesafe.params.gradients import zeros_without_memory
from shapesafe.params.losses import require_scalar
from shapesafe.params.matching import COMPUTE
from shapesafe.params.naming import describe
from shapesafe.params.point import (
    Carrier,
    Point,
    buffers_kept,
    differentiable_kernels,
    require_function,
    split_aux,
)
from shapesafe.params.structures import detached
from shapesafe.params.tuples import ByParameter, M, Tensors
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.torch_compat.autograd import inside_transform
from shapesafe.torch_compat.modules import unwrap
from shapesafe.torch_compat.tracing import untraced

P = ParamSpec("P")
Aux = TypeVar("Aux")
Out = TypeVar("Out")

# `jacfwd` and `hessian` build a square matrix over the parameters: 4 GiB in float32 at this size.
_SQUARE_LIMIT = 2**15
# Each row needs its own copy of the backward pass's intermediate values.
_ROWS_AT_ONCE = 256


class Jacobian(ByParameter[M, Tensor]):
    """For each parameter of `M`, a tensor of shape `output.shape + parameter.shape`."""


class Hessian(ByParameter[M, Jacobian[M]]):
    """`hessian[a][b]` is the block of shape `a.shape + b.shape` for the parameters `a` and `b`."""


class _Evaluation:
    """`fn` as torch.func wants it: from the variables to a value and a list of tensors."""

    def __init__(self, point: Point, call: Callable[[nn.Module], object], has_aux: bool) -> None:
        self._point = point
        self._call = call
        self._has_aux = has_aux
        self.aux = Carrier()

    def __call__(self, variables: Sequence[Tensor]) -> tuple[Any, list[Tensor]]:
        model = self._point.model
        with differentiable_kernels(model), buffers_kept(model), self._point.installed(variables):
            value, aux = split_aux(self._call(unwrap(model)), self._has_aux)
        return value, self.aux.pack(aux)


@overload
def jvp(
    fn: Callable[..., Out],
    model: M,
    tangents: Tensors[M],
    /,
    *batch: Any,
    has_aux: Literal[False] = False,
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> tuple[Out, Out]: ...
@overload
def jvp(
    fn: Callable[..., tuple[Out, Aux]],
    model: M,
    tangents: Tensors[M],
    /,
    *batch: Any,
    has_aux: Literal[True],
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> tuple[Out, Out, Aux]: ...
@untraced
def jvp(
    fn: Callable[..., Any],
    model: nn.Module,
    tangents: object,
    /,
    *batch: Any,
    has_aux: bool = False,
    at: object = None,
    create_graph: bool = False,
) -> tuple[Any, ...]:
    """The output of `fn(model, *batch)`, and its derivative as the parameters move by `tangents`.

    >>> model = nn.Linear(4, 2)
    >>> tangents = flatten_parameters(model).map(torch.ones_like)
    >>> out, change = jvp(lambda model, x: model(x), model, tangents, torch.ones(4))
    >>> change
    tensor([5., 5.])

    The tangents must have the parameters' types; those of frozen parameters are ignored. The
    output may be a structure of tensors. With `has_aux`, `aux` comes third. Buffers are left
    unchanged.
    """
    require_function(fn, "jvp")
    point = Point.of(model, at)
    directions = point.values.matching(tangents, "the tangents", COMPUTE)
    evaluation = _Evaluation(point, lambda model: fn(model, *batch), has_aux)
    outputs = Carrier()

    def flat(variables: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        value, aux = evaluation(variables)
        if not (tensors := outputs.pack(value)):
            raise TensorTypeError(f"the function must return tensors, got {describe(value)}.")
        return tensors, aux

    values, changes, aux = torch.func.jvp(  # type: ignore[misc]
        flat,
        (point.variables(create_graph),),
        ([directions[at] for at in point.free],),
        has_aux=True,
    )
    result = outputs.unpack(values), outputs.unpack(changes), evaluation.aux.unpack(aux)
    return _finished(result if has_aux else result[:2], create_graph)  # type: ignore[no-any-return]


@overload
def jacrev(
    fn: Callable[Concatenate[M, P], Tensor],
    has_aux: Literal[False] = False,
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> Callable[Concatenate[M, P], Jacobian[M]]: ...
@overload
def jacrev(
    fn: Callable[Concatenate[M, P], tuple[Tensor, Aux]],
    has_aux: Literal[True],
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> Callable[Concatenate[M, P], tuple[Jacobian[M], Aux]]: ...
def jacrev(
    fn: Callable[..., Any], has_aux: bool = False, at: object = None, create_graph: bool = False
) -> Callable[..., Any]:
    """Turns `fn(model, *batch) -> tensor` into its Jacobian, by reverse mode: for few outputs.

    >>> jacrev(lambda model, x: model(x))(nn.Linear(4, 2), torch.ones(3, 4))["weight"].shape
    torch.Size([3, 2, 2, 4])

    With `has_aux`, the result is `(jacobian, aux)`. Buffers are left unchanged.
    """
    require_function(fn, "jacrev")
    return _transform(_reverse_jacobian, fn, has_aux, at, create_graph)


@overload
def jacfwd(
    fn: Callable[Concatenate[M, P], Tensor],
    has_aux: Literal[False] = False,
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> Callable[Concatenate[M, P], Jacobian[M]]: ...
@overload
def jacfwd(
    fn: Callable[Concatenate[M, P], tuple[Tensor, Aux]],
    has_aux: Literal[True],
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> Callable[Concatenate[M, P], tuple[Jacobian[M], Aux]]: ...
def jacfwd(
    fn: Callable[..., Any], has_aux: bool = False, at: object = None, create_graph: bool = False
) -> Callable[..., Any]:
    """As `jacrev`, by forward mode: for many outputs and at most 32,768 trainable numbers.

    >>> jacfwd(lambda model, x: model(x))(nn.Linear(4, 2), torch.ones(3, 4))["bias"].shape
    torch.Size([3, 2, 2])
    """
    require_function(fn, "jacfwd")
    return _transform(_forward_jacobian, fn, has_aux, at, create_graph)


@overload
def hessian(
    fn: Callable[Concatenate[M, P], Tensor],
    has_aux: Literal[False] = False,
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> Callable[Concatenate[M, P], Hessian[M]]: ...
@overload
def hessian(
    fn: Callable[Concatenate[M, P], tuple[Tensor, Aux]],
    has_aux: Literal[True],
    at: Tensors[M] | None = None,
    create_graph: bool = False,
) -> Callable[Concatenate[M, P], tuple[Hessian[M], Aux]]: ...
def hessian(
    fn: Callable[..., Any], has_aux: bool = False, at: object = None, create_graph: bool = False
) -> Callable[..., Any]:
    """Turns a loss function `fn(model, *batch)` into its second derivatives, block by block.

    >>> blocks = hessian(lambda model, x: model(x).square().sum())(nn.Linear(4, 2), torch.ones(4))
    >>> blocks["weight"]["bias"].shape
    torch.Size([2, 4, 2])

    The model may have at most 32,768 trainable numbers. With `has_aux`, the result is
    `(hessian, aux)`. Buffers are left unchanged.
    """
    require_function(fn, "hessian")
    return _transform(_hessian, fn, has_aux, at, create_graph)


_Derivative = Callable[[Point, _Evaluation, list[Tensor]], tuple[Any, list[Tensor]]]


def _transform(
    derivative: _Derivative, fn: Callable[..., Any], has_aux: bool, at: object, create_graph: bool
) -> Callable[..., Any]:
    @untraced
    def transformed(model: nn.Module, /, *batch: Any, **keywords: Any) -> Any:
        point = Point.of(model, at)
        evaluation = _Evaluation(point, lambda model: fn(model, *batch, **keywords), has_aux)
        result, aux = derivative(point, evaluation, point.variables(create_graph))
        return _finished((result, evaluation.aux.unpack(aux)) if has_aux else result, create_graph)

    return transformed


def _reverse_jacobian(
    point: Point, evaluation: _Evaluation, variables: list[Tensor]
) -> tuple[Jacobian[Any], list[Tensor]]:
    fn = partial(_one_tensor, evaluation)
    blocks, aux = torch.func.jacrev(fn, has_aux=True, chunk_size=_ROWS_AT_ONCE)(variables)
    return _jacobian(point, blocks), aux


def _forward_jacobian(
    point: Point, evaluation: _Evaluation, variables: list[Tensor]
) -> tuple[Jacobian[Any], list[Tensor]]:
    _require_small(variables)
    # One dropout mask for all directions: they are derivatives of the same function.
    fn = partial(_one_tensor, evaluation)
    blocks, aux = torch.func.jacfwd(fn, has_aux=True, randomness="same")(variables)
    return _jacobian(point, blocks), aux


def _hessian(
    point: Point, evaluation: _Evaluation, variables: list[Tensor]
) -> tuple[Hessian[Any], list[Tensor]]:
    def scalar(variables: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        loss, aux = evaluation(variables)
        return require_scalar(loss).reshape(()), aux

    def frozen_row(row: Tensor) -> Jacobian[Any]:
        return _jacobian(point, [zeros_without_memory(v, row.shape + v.shape) for v in variables])

    _require_small(variables)
    # Reverse mode twice: more operators have a second derivative than a forward one.
    slopes = torch.func.grad(scalar, has_aux=True)
    blocks, aux = torch.func.jacrev(slopes, has_aux=True, chunk_size=_ROWS_AT_ONCE)(variables)
    rows = point.fill([_jacobian(point, row) for row in blocks], frozen_row)
    return Hessian(rows, point.values.name_table), aux


def _require_small(variables: Sequence[Tensor]) -> None:
    if (count := sum(variable.numel() for variable in variables)) > _SQUARE_LIMIT:
        raise ValueError(
            f"jacfwd and hessian take at most {_SQUARE_LIMIT:,} trainable numbers, and this model "
            f"has {count:,}. Freeze the parameters that you do not need, or use jacrev or jvp."
        )


def _one_tensor(
    evaluation: _Evaluation, variables: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    value, aux = evaluation(variables)
    if not isinstance(value, Tensor):
        raise TensorTypeError(
            f"a Jacobian needs a function that returns one tensor, got {describe(value)}. "
            "If the rest is not to be differentiated, return (tensor, aux) and pass has_aux=True."
        )
    return value, aux


def _jacobian(point: Point, blocks: Sequence[Tensor]) -> Jacobian[Any]:
    """Adds the zero blocks of frozen parameters."""
    output = blocks[0].shape[: blocks[0].ndim - point.values[point.free[0]].ndim]
    members = point.fill(blocks, lambda value: zeros_without_memory(value, output + value.shape))
    return Jacobian(members, point.values.name_table)


def _finished(result: object, create_graph: bool) -> Any:
    return result if create_graph or inside_transform() else detached(result)
