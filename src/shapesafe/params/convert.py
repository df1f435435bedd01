"""Between parameters, which are leaves of the graph, and tensors that depend on them."""

from collections.abc import Iterator
from typing import Any, TypeVar, overload

import torch
from torch import Tensor, nn

from shapesafe.params.errors import ParameterMismatchError
from shapesafe.params.structures import Leaf, map_leaves, require_structure
from shapesafe.params.tuples import Dependent, M, Parameters, TensorTuple
from shapesafe.torch_compat.tracing import untraced

S = TypeVar("S")

# Outside a `Dependent`, only this mark tells a frozen parameter's tensor from fresh data.
_FROZEN = "shapesafe_frozen"


@overload
def to_dependent(params: TensorTuple[M, Tensor]) -> Dependent[M]: ...
@overload
def to_dependent(params: M) -> Dependent[M]: ...
@overload
def to_dependent(params: Tensor) -> Tensor: ...
@overload
def to_dependent(params: Iterator[Tensor]) -> tuple[Tensor, ...]: ...
@overload
def to_dependent(params: S) -> S: ...
@untraced
def to_dependent(params: object) -> Any:
    """Plain tensors on the parameters' storage, through which gradients still reach them.

    >>> model = nn.Linear(4, 2)
    >>> weights = to_dependent(flatten_parameters(model))
    >>> type(weights["bias"]).__name__, weights["bias"].data_ptr() == model.bias.data_ptr()
    ('Tensor', True)

    Also takes a model, a tensor, or any tuple, NamedTuple, dataclass or dict of them, and keeps
    its structure and class.
    """
    made: dict[int, Tensor] = {}

    def view(tensor: Tensor) -> Tensor:
        if id(tensor) not in made:
            made[id(tensor)] = _dependent(tensor)
        return made[id(tensor)]

    def convert(leaf: Leaf) -> Leaf:
        return (
            view(leaf) if isinstance(leaf, Tensor) else Dependent(map(view, leaf), leaf.name_table)
        )

    with torch.enable_grad():
        return map_leaves(convert, require_structure(params, "to_dependent"))


@overload
def to_parameter(tensors: TensorTuple[M, Tensor]) -> Parameters[M]: ...
@overload
def to_parameter(tensors: M) -> Parameters[M]: ...
@overload
def to_parameter(tensors: Tensor) -> nn.Parameter: ...
@overload
def to_parameter(tensors: Iterator[Tensor]) -> tuple[nn.Parameter, ...]: ...
@overload
def to_parameter(tensors: S) -> S: ...
@untraced
def to_parameter(tensors: object) -> Any:
    """Copies of the tensors as new `nn.Parameter`s, cut from the graph.

    >>> halved = flatten_parameters(nn.Linear(4, 2)).map(lambda weight: weight / 2)
    >>> to_parameter(halved)["weight"].is_leaf
    True

    Each is trainable if its parameter was; a floating-point tensor that comes from no parameter
    becomes trainable. Takes and keeps the same structures as `to_dependent`.
    """
    made: dict[int, nn.Parameter] = {}

    def copy(tensor: Tensor, trainable: bool) -> nn.Parameter:
        _require_initialised(tensor)
        return nn.Parameter(tensor.detach().clone(), requires_grad=trainable)

    def convert(leaf: Leaf) -> Leaf:
        if not isinstance(leaf, Tensor):
            return Parameters(map(copy, leaf, leaf.name_table.trainable), leaf.name_table)
        if id(leaf) not in made:
            made[id(leaf)] = copy(leaf, _was_trainable(leaf))
        return made[id(leaf)]

    return map_leaves(convert, require_structure(tensors, "to_parameter"))


def _dependent(tensor: Tensor) -> Tensor:
    _require_initialised(tensor)
    if not isinstance(tensor, nn.Parameter):
        return tensor
    if tensor.requires_grad:
        # Sparse tensors have no views.
        return tensor.view_as(tensor) if tensor.layout == torch.strided else tensor.clone()
    plain = tensor.detach()
    setattr(plain, _FROZEN, True)
    return plain


def _was_trainable(tensor: Tensor) -> bool:
    if isinstance(tensor, nn.Parameter):
        return tensor.requires_grad
    return (tensor.is_floating_point() or tensor.is_complex()) and not hasattr(tensor, _FROZEN)


def _require_initialised(tensor: Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        raise ParameterMismatchError(
            "a lazy parameter is not initialised. Run one batch through its model first."
        )
