"""Values as a message spells them."""

from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import shape_text
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.values import TensorValue


def size_text(call: OperatorCall, size: Size) -> str:
    return shape_text(call, (size,))[1:-1]


def tensor_text(call: OperatorCall, tensor: TensorValue) -> str:
    """`float32[batch, 64]`"""
    return f"{tensor.dtype or 'Tensor'}{shape_text(call, tensor.shape)}"
