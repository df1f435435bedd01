"""Near neighbours of a case, which reach the edges of its rule."""

import re
from dataclasses import replace

DTYPES = (
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "int32",
    "int64",
    "uint8",
    "bool",
    "complex64",
)
# These read or write memory at places that their arguments give, unchecked.
_UNSAFE = re.compile("lu_solve|ldl_solve|set_|from_numpy")


def other_shapes(case):
    """One size, one rank or one integer argument changed."""
    if _UNSAFE.search(case.name):
        return
    for position, operand in enumerate(case.operands):
        shape = operand.shape
        shapes = [(), shape[1:], (1, *shape), (2, *shape)]
        for axis, size in enumerate(shape):
            shapes += [(*shape[:axis], new, *shape[axis + 1 :]) for new in (0, 1, size + 1)]
        yield from (case.with_operand(position, shape=s) for s in dict.fromkeys(shapes))
    for match in re.finditer(r"(?<![\w.])-?\d+(?![\w.])", case.statement):
        for number in (0, -1, int(match[0]) + 1, int(match[0]) - 3):
            before, after = case.statement[: match.start()], case.statement[match.end() :]
            yield replace(case, statement=f"{before}{number}{after}")


def other_dtypes(case):
    """The dtype of one operand changed, or that of all the float32 ones."""
    if _UNSAFE.search(case.name):
        return
    floats = [n for n, operand in enumerate(case.operands) if operand.dtype == "float32"]
    for dtype in DTYPES:
        together = case
        for position in floats:
            together = together.with_operand(position, dtype=dtype)
        yield together
        yield from (case.with_operand(n, dtype=dtype) for n in range(len(case.operands)))
