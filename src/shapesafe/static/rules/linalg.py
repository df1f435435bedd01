"""Decompositions and solvers whose results are named tuples, or whose batches broadcast."""

from dataclasses import dataclass, replace
from typing import Final

from shapesafe.spec.conditions import all_of, at_least, at_most, equal
from shapesafe.spec.sizes import Size, minimum
from shapesafe.static.rules.arguments import (
    Part,
    detached,
    parts_of,
    read_flag,
    read_length,
    read_tensor,
    read_text,
    reshaped,
    shape_text,
    sizes_of,
)
from shapesafe.static.rules.axes import require_same_shape, require_sizes, split_last, with_rank
from shapesafe.static.rules.broadcasting import broadcast
from shapesafe.static.rules.call import NotUnderstood, OperatorCall
from shapesafe.static.rules.naming import function, function_and_method, short_name
from shapesafe.static.rules.promotion import (
    INEXACT,
    restrict,
    same_dtype,
    to_accumulator,
    to_complex,
    to_real,
)
from shapesafe.static.values import INT64, UNKNOWN, DType, NamedResult, TensorValue, Value, shape_of

_INT32: Final = DType.named("int32")


@dataclass(frozen=True)
class _Matrices:
    """A batch of matrices, and the results that share its batch."""

    call: OperatorCall
    tensor: TensorValue
    batch: list[Part]
    rows: Size
    columns: Size
    dtype: DType | None

    @property
    def least(self) -> Size:
        return self.call.facts.simplify(minimum(self.rows, self.columns))

    def of(self, dtype: DType | None, *sizes: Size) -> TensorValue:
        return self.call.result(shape_of([*self.batch, *sizes]), dtype, self.tensor)

    def matrix(self, *sizes: Size) -> TensorValue:
        """Of the same dtype; with no sizes, of the same shape too."""
        return self.of(self.dtype, *sizes or (self.rows, self.columns))

    def with_info(self, **results: Value) -> NamedResult:
        """The `_ex` form of an operator also gives LAPACK's status."""
        extra = {"info": self.of(_INT32)} if self.call.name.endswith("_ex") else {}
        return NamedResult.of(**results, **extra)


def _matrices(call: OperatorCall, value: Value) -> _Matrices:
    tensor = read_tensor(value)
    batch, (rows, columns) = split_last(call, tensor, 2)
    return _Matrices(call, tensor, batch, rows, columns, restrict(call, tensor.dtype, INEXACT))


def _squares(call: OperatorCall, value: Value) -> _Matrices:
    a = _matrices(call, value)
    message = f"{call.subject} needs square matrices, got {shape_text(call, a.tensor.shape)}"
    require_sizes(call, equal(a.rows, a.columns), message)
    return a


@function("linalg.slogdet")
@function_and_method("slogdet")
def slogdet(call: OperatorCall, A: Value) -> Value:
    a = _squares(call, A)
    return NamedResult.of(sign=a.of(a.dtype), logabsdet=a.of(to_real(a.dtype)))


@function("linalg.eig")
def eig(call: OperatorCall, input: Value) -> Value:
    a = _squares(call, input)
    dtype = to_complex(a.dtype)
    return NamedResult.of(eigenvalues=a.of(dtype, a.rows), eigenvectors=a.of(dtype, a.rows, a.rows))


@function("linalg.eigh")
def eigh(call: OperatorCall, input: Value, UPLO: Value = "L") -> Value:
    a = _squares(call, input)
    return NamedResult.of(eigenvalues=a.of(to_real(a.dtype), a.rows), eigenvectors=a.matrix())


@function("linalg.eigvals")
def eigvals(call: OperatorCall, input: Value) -> Value:
    a = _squares(call, input)
    return a.of(to_complex(a.dtype), a.rows)


@function("linalg.eigvalsh")
def eigvalsh(call: OperatorCall, input: Value, UPLO: Value = "L") -> Value:
    a = _squares(call, input)
    return a.of(to_real(a.dtype), a.rows)


@function("linalg.svd")
def svd(
    call: OperatorCall, A: Value, full_matrices: Value = True, *, driver: Value = None
) -> Value:
    a = _matrices(call, A)
    left, right = (a.rows, a.columns) if read_flag(full_matrices) else (a.least, a.least)
    return NamedResult.of(
        U=a.matrix(a.rows, left), S=svdvals(call, A), Vh=a.matrix(right, a.columns)
    )


@function_and_method("svd")
def old_svd(
    call: OperatorCall, input: Value, some: Value = True, compute_uv: Value = True
) -> Value:
    a = _matrices(call, input)
    is_reduced = read_flag(some) and read_flag(compute_uv)
    left, right = (a.least, a.least) if is_reduced else (a.rows, a.columns)
    return NamedResult.of(
        U=a.matrix(a.rows, left), S=svdvals(call, input), V=a.matrix(a.columns, right)
    )


@function("linalg.svdvals")
def svdvals(call: OperatorCall, A: Value, *, driver: Value = None) -> Value:
    a = _matrices(call, A)
    return a.of(to_real(a.dtype), a.least)


@function("linalg.cond")
def cond(call: OperatorCall, input: Value, p: Value = None) -> Value:
    a = _matrices(call, input)
    return a.of(to_real(a.dtype))


@function("linalg.pinv linalg.matrix_rank")
def above_tolerance(
    call: OperatorCall,
    input: Value,
    tol: Value = None,
    hermitian: Value = False,
    **tolerances: Value,
) -> Value:
    a = _matrices(call, input)
    limits = [t.shape for t in (tol, *tolerances.values()) if isinstance(t, TensorValue)]
    if 0 not in parts_of(a.tensor.shape):
        a = _squares(call, input) if hermitian is True else a
        a = replace(a, batch=parts_of(broadcast(call, shape_of(a.batch), *limits)))
    return a.matrix(a.columns, a.rows) if short_name(call) == "pinv" else a.of(INT64)


@function("linalg.qr")
def qr(call: OperatorCall, A: Value, mode: Value = "reduced") -> Value:
    a = _matrices(call, A)
    inner = a.rows if read_text(mode) == "complete" else a.least
    q = call.result((0,), a.dtype, a.tensor) if mode == "r" else a.matrix(a.rows, inner)
    return NamedResult.of(Q=q, R=a.matrix(inner, a.columns))


@function_and_method("qr")
def old_qr(call: OperatorCall, input: Value, some: Value = True) -> Value:
    return qr(call, input, "reduced" if read_flag(some) else "complete")


def _reflectors(call: OperatorCall, a: _Matrices, tau: Value) -> Size:
    batch, (number,) = split_last(call, read_tensor(tau), 1)
    require_same_shape(call, shape_of(a.batch), shape_of(batch), "batches")
    return number


@function("linalg.householder_product")
@function_and_method("orgqr")
def householder_product(call: OperatorCall, input: Value, tau: Value) -> Value:
    a = _matrices(call, input)
    number = _reflectors(call, a, tau)
    message = (
        f"{call.subject} needs rows >= columns >= reflectors, got {a.rows}, {a.columns}, {number}"
    )
    fits = all_of(at_least(a.rows, a.columns), at_least(a.columns, number))
    call.require(fits, "shape", message, domain=True)
    return a.matrix()


@function_and_method("ormqr")
def ormqr(
    call: OperatorCall,
    input: Value,
    input2: Value,
    input3: Value,
    left: Value = True,
    transpose: Value = False,
) -> Value:
    a, other = _matrices(call, input), _matrices(call, input3)
    number = _reflectors(call, a, input2)
    require_same_shape(call, shape_of(a.batch), shape_of(other.batch), "batches")
    _require_system(call, a, other, left)
    message = f"{call.subject} got {number} reflectors for {shape_text(call, a.tensor.shape)}"
    call.require(at_most(number, a.least), "shape", message, domain=True)
    return call.result(other.tensor.shape, other.dtype, a.tensor, input2, other.tensor)


@function("linalg.lu")
def lu(call: OperatorCall, A: Value, *, pivot: Value = True) -> Value:
    a = _matrices(call, A)
    permutation = (
        a.matrix(a.rows, a.rows) if read_flag(pivot) else call.result((0,), a.dtype, a.tensor)
    )
    return NamedResult.of(
        P=detached(permutation), L=a.matrix(a.rows, a.least), U=a.matrix(a.least, a.columns)
    )


@function_and_method("lu")
def old_lu(call: OperatorCall, A: Value, pivot: Value = True, get_infos: Value = False) -> Value:
    a = _matrices(call, A)
    return (a.matrix(), a.of(_INT32, a.least), a.of(_INT32))[: 2 + read_flag(get_infos)]


def _require_system(call: OperatorCall, a: _Matrices, b: _Matrices, left: Value) -> None:
    shapes = f"{shape_text(call, a.tensor.shape)} and {shape_text(call, b.tensor.shape)}"
    side, size = ("rows", b.rows) if read_flag(left) else ("columns", b.columns)
    message = f"{call.subject} got {shapes}: the second needs {a.rows} {side}"
    require_sizes(call, equal(a.rows, size), message)


def _solution(call: OperatorCall, a: _Matrices, b: _Matrices, left: Value = True) -> _Matrices:
    _require_system(call, a, b, left)
    batch = parts_of(broadcast(call, shape_of(a.batch), shape_of(b.batch)))
    sizes = (a.columns, b.columns) if left else (b.rows, a.rows)
    dtype = same_dtype(call, a.tensor, b.tensor)
    result = call.result(shape_of([*batch, *sizes]), dtype, a.tensor, b.tensor)
    return _Matrices(call, result, batch, *sizes, dtype)


def _is_vector(call: OperatorCall, a: _Matrices, right: TensorValue) -> bool:
    """The right side is a vector, or a batch of them, if its shape is that of A's columns."""
    sizes, column = sizes_of(right), sizes_of(a.tensor)[:-1]
    verdict = call.decide(len(sizes) == len(column) and all_of(*map(equal, sizes, column)))
    if verdict is None and len(sizes) != 1:
        raise NotUnderstood
    return len(sizes) == 1 or bool(verdict)


def _solve_maybe_vectors(
    call: OperatorCall, a: _Matrices, B: Value, left: Value = True
) -> TensorValue:
    right = read_tensor(B)
    if not _is_vector(call, a, right):
        return _solution(call, a, _matrices(call, right), left).tensor
    solved = _solution(call, a, _matrices(call, reshaped(call, right, (*sizes_of(right), 1))))
    return solved.matrix(solved.rows)


@function("linalg.solve linalg.solve_ex")
def solve(
    call: OperatorCall, A: Value, B: Value, *, left: Value = True, check_errors: Value = False
) -> Value:
    a = _squares(call, A)
    result = _solve_maybe_vectors(call, a, B, left)
    return result if short_name(call) == "solve" else a.with_info(result=result)


@function("linalg.lstsq")
def lstsq(
    call: OperatorCall, input: Value, b: Value, rcond: Value = None, *, driver: Value = None
) -> Value:
    a = _matrices(call, input)
    rank, wanted = len(sizes_of(read_tensor(b))), len(sizes_of(a.tensor))
    if rank not in (wanted, wanted - 1):
        call.fail("shape", f"{call.subject} needs b with {wanted} or {wanted - 1} axes, got {rank}")
    if rank < wanted and not _is_vector(call, a, read_tensor(b)):
        raise NotUnderstood
    solution = _solve_maybe_vectors(call, a, b)
    by_driver = {name: read_tensor(UNKNOWN) for name in ("residuals", "rank", "singular_values")}
    return NamedResult.of(solution=solution, **by_driver)


@function("linalg.solve_triangular")
def solve_triangular(
    call: OperatorCall, input: Value, B: Value, *, left: Value = True, **options: Value
) -> Value:
    converted = replace(read_tensor(B), dtype=None)  # it takes the dtype of `input`
    return _solution(call, _squares(call, input), _matrices(call, converted), left).tensor


@function("linalg.lu_solve linalg.ldl_solve")
def solve_factored(
    call: OperatorCall, LU: Value, pivots: Value, B: Value, *, left: Value = True, **options: Value
) -> Value:
    a = _squares(call, LU)
    wanted = shape_of([*a.batch, a.rows])
    require_same_shape(call, wanted, read_tensor(pivots).shape, "the rows and their pivots to be")
    return _solution(call, a, _matrices(call, B), left).tensor


@function_and_method("lu_solve")
def old_lu_solve(call: OperatorCall, input: Value, LU_data: Value, LU_pivots: Value) -> Value:
    return solve_factored(call, LU_data, LU_pivots, input)


@function("linalg.vander")
def vander(call: OperatorCall, x: Value, *, N: Value = None) -> Value:
    tensor = read_tensor(x)
    sizes = sizes_of(tensor) or (1,)
    powers = sizes[-1] if N is None else read_length(call, N)
    return call.result((*sizes, powers), to_accumulator(tensor.dtype), tensor)


@function_and_method("trace")
def trace(call: OperatorCall, input: Value) -> Value:
    tensor = read_tensor(input)
    with_rank(call, tensor, 2)
    return call.result((), to_accumulator(tensor.dtype), tensor)
