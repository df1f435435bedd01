# Those whose dtype or shape depends on an option are in src/shapesafe/static/rules/linalg.py.
from typing import NamedTuple

from torch import Tensor

from shapesafe import DTypeVar, Inexact, Int32, Num

T = DTypeVar("t")
Matrices = Inexact[Tensor, "*batch m n", T]
Squares = Inexact[Tensor, "*batch n n", T]
Info = Int32[Tensor, "*batch"]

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

class _Cholesky(NamedTuple):
    L: Squares
    info: Info

def cholesky_ex(
    input: Squares, *, upper: bool = False, check_errors: bool = False
) -> _Cholesky: ...

class _Inverse(NamedTuple):
    inverse: Squares
    info: Info

def inv_ex(A: Squares, *, check_errors: bool = False) -> _Inverse: ...

class _LU(NamedTuple):
    LU: Matrices
    pivots: Int32[Tensor, "*batch min(m,n)"]

class _LUWithInfo(NamedTuple):
    LU: Matrices
    pivots: Int32[Tensor, "*batch min(m,n)"]
    info: Info

def lu_factor(A: Matrices, *, pivot: bool = True) -> _LU: ...
def lu_factor_ex(A: Matrices, *, pivot: bool = True, check_errors: bool = False) -> _LUWithInfo: ...

class _LDL(NamedTuple):
    LD: Squares
    pivots: Int32[Tensor, "*batch n"]

class _LDLWithInfo(NamedTuple):
    LD: Squares
    pivots: Int32[Tensor, "*batch n"]
    info: Info

def ldl_factor(input: Squares, *, hermitian: bool = False) -> _LDL: ...
def ldl_factor_ex(
    input: Squares, *, hermitian: bool = False, check_errors: bool = False
) -> _LDLWithInfo: ...
