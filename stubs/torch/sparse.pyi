from torch import Tensor

from shapesafe import DTypeVar, Num

def mm(
    sparse: Num[Tensor, "rows inner", DTypeVar("t")],
    dense: Num[Tensor, "inner columns", DTypeVar("t")],
) -> Num[Tensor, "rows columns", DTypeVar("t")]: ...
