# Operators that one signature describes. The others are in src/shapesafe/static/rules/.
from typing import NamedTuple

from torch import Tensor

from shapesafe import DTypeVar, Inexact, Num

def mm(
    input: Num[Tensor, "rows inner", DTypeVar("t")],
    mat2: Num[Tensor, "inner columns", DTypeVar("t")],
) -> Num[Tensor, "rows columns", DTypeVar("t")]: ...
def bmm(
    input: Num[Tensor, "matrices rows inner", DTypeVar("t")],
    mat2: Num[Tensor, "matrices inner columns", DTypeVar("t")],
) -> Num[Tensor, "matrices rows columns", DTypeVar("t")]: ...
def mv(
    input: Num[Tensor, "rows inner", DTypeVar("t")],
    vec: Num[Tensor, "inner", DTypeVar("t")],
) -> Num[Tensor, "rows", DTypeVar("t")]: ...
def dot(
    input: Num[Tensor, "length", DTypeVar("t")],
    tensor: Num[Tensor, "length", DTypeVar("t")],
) -> Num[Tensor, "", DTypeVar("t")]: ...
def vdot(
    input: Num[Tensor, "length", DTypeVar("t")],
    other: Num[Tensor, "length", DTypeVar("t")],
) -> Num[Tensor, "", DTypeVar("t")]: ...
def det(
    input: Inexact[Tensor, "*batch n n", DTypeVar("t")],
) -> Inexact[Tensor, "*batch", DTypeVar("t")]: ...
def logdet(
    input: Inexact[Tensor, "*batch n n", DTypeVar("t")],
) -> Inexact[Tensor, "*batch", DTypeVar("t")]: ...
def inverse(
    input: Inexact[Tensor, "*batch n n", DTypeVar("t")],
) -> Inexact[Tensor, "*batch n n", DTypeVar("t")]: ...
def pinverse(
    input: Inexact[Tensor, "*batch m n", DTypeVar("t")], rcond: float = 1e-15
) -> Inexact[Tensor, "*batch n m", DTypeVar("t")]: ...
def matrix_exp(
    input: Inexact[Tensor, "*batch n n", DTypeVar("t")],
) -> Inexact[Tensor, "*batch n n", DTypeVar("t")]: ...
def matrix_power(
    input: Num[Tensor, "*batch side side", DTypeVar("t")], n: int
) -> Num[Tensor, "*batch side side", DTypeVar("t")]: ...
def cholesky(
    input: Inexact[Tensor, "*shape", DTypeVar("t")], upper: bool = False
) -> Inexact[Tensor, "*shape", DTypeVar("t")]: ...
def cholesky_inverse(
    input: Inexact[Tensor, "*batch n n", DTypeVar("t")], upper: bool = False
) -> Inexact[Tensor, "*batch n n", DTypeVar("t")]: ...
def cholesky_solve(
    input: Inexact[Tensor, "#*batch n k", DTypeVar("t")],
    input2: Inexact[Tensor, "#*batch n n", DTypeVar("t")],
    upper: bool = False,
) -> Inexact[Tensor, "*batch n k", DTypeVar("t")]: ...

class _Solution(NamedTuple):
    solution: Inexact[Tensor, "*batch n k", DTypeVar("t")]
    cloned_coefficient: Inexact[Tensor, "*batch n n", DTypeVar("t")]

def triangular_solve(
    input: Inexact[Tensor, "#*batch n k", DTypeVar("t")],
    A: Inexact[Tensor, "#*batch n n", DTypeVar("t")],
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> _Solution: ...

class _Reflectors(NamedTuple):
    a: Inexact[Tensor, "*batch m n", DTypeVar("t")]
    tau: Inexact[Tensor, "*batch min(m,n)", DTypeVar("t")]

def geqrf(input: Inexact[Tensor, "*batch m n", DTypeVar("t")]) -> _Reflectors: ...

spmm = mm
