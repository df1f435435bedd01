# Decompositions and solvers are in src/shapesafe/static/rules/linalg.py.
from torch import Tensor

from shapesafe import DTypeVar, Inexact, Num

def det(
    A: Inexact[Tensor, "*batch n n", DTypeVar("t")],
) -> Inexact[Tensor, "*batch", DTypeVar("t")]: ...
def inv(
    A: Inexact[Tensor, "*batch n n", DTypeVar("t")],
) -> Inexact[Tensor, "*batch n n", DTypeVar("t")]: ...
def cholesky(
    input: Inexact[Tensor, "*batch n n", DTypeVar("t")], *, upper: bool = False
) -> Inexact[Tensor, "*batch n n", DTypeVar("t")]: ...
def matrix_exp(
    input: Inexact[Tensor, "*batch n n", DTypeVar("t")],
) -> Inexact[Tensor, "*batch n n", DTypeVar("t")]: ...
def matrix_power(
    input: Num[Tensor, "*batch side side", DTypeVar("t")], n: int
) -> Num[Tensor, "*batch side side", DTypeVar("t")]: ...
