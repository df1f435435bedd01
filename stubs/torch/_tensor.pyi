# The functions of torch's stub that are also methods of Tensor.
from torch import (
    bmm as bmm,
    cholesky as cholesky,
    cholesky_inverse as cholesky_inverse,
    cholesky_solve as cholesky_solve,
    det as det,
    dot as dot,
    geqrf as geqrf,
    inverse as inverse,
    logdet as logdet,
    matrix_exp as matrix_exp,
    matrix_power as matrix_power,
    mm as mm,
    mv as mv,
    pinverse as pinverse,
    triangular_solve as triangular_solve,
    vdot as vdot,
)
