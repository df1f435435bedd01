# The functions of torch's stub that are also methods of Tensor.
from torch import (
    bmm as bmm,
    cholesky as cholesky,
    cholesky_inverse as cholesky_inverse,
    det as det,
    dot as dot,
    inverse as inverse,
    logdet as logdet,
    matrix_exp as matrix_exp,
    matrix_power as matrix_power,
    mm as mm,
    mv as mv,
    pinverse as pinverse,
    vdot as vdot,
)
