"""The `reduction` argument of the losses."""

from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.values import DType, OpenShape, Shape, TensorValue, Value


def keeps_shape(reduction: Value, size_average: Value = None, reduce: Value = None) -> bool | None:
    """Whether the loss is given for each element. The two older options win where they are set."""
    if size_average is None and reduce is None:
        return reduction == "none" if isinstance(reduction, str) else None
    if reduce is None:
        return False if isinstance(size_average, int) or reduction in ("mean", "sum") else None
    return not reduce if isinstance(reduce, int) else None


def reduced(
    call: OperatorCall, keep: bool | None, shape: Shape, dtype: DType | None, *operands: Value
) -> TensorValue:
    if keep is None and shape != ():
        shape = OpenShape.unknown()
    return call.result(() if keep is False else shape, dtype, *operands)
