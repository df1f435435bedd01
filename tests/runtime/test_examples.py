from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import shapesafe as ss
from shapesafe import Float, Int, check, example


class Sample(NamedTuple):
    x: Float[Tensor, "n d"]
    y: Int[Tensor, "n"]


@pytest.mark.parametrize(
    "hint",
    [
        Float[Tensor, ""],
        ss.BFloat16[Tensor, "*batch #n _ n+1 rows=4", ss.Grad],
        ss.Bool[Tensor, "... n"],
        ss.Num[Tensor, "n", ss.Device("meta")],
        ss.Complex[Tensor, "n n"],
        ss.UInt[Tensor, "n"],
        Float[nn.Parameter, "n"],
        Float[Tensor, "n n", ss.Layout(torch.sparse_coo)],
        tuple[ss.Float16[Tensor, "n", ss.DTypeVar("t")], Float[Tensor, "n", ss.DTypeVar("t")]],
        list[Float[Tensor, "n"] | None],
        Sample,
        tuple[Float[Tensor, "", ss.DTypeVar("t")], ss.Float16[Tensor, "", ss.DTypeVar("t")]],
        ss.Float64[np.ndarray, "n 3"],
    ],
)
def test_an_example_fits_its_annotation_and_leaves_the_random_state(hint):
    state = torch.get_rng_state()
    value = example(hint)
    assert check(value, hint) is value
    assert torch.equal(torch.get_rng_state(), state)


def test_sizes():
    hint = Int[Tensor, "*batch a b 2*a {k}"]
    x = example(hint, batch=(4, 1), a=2, k=7)
    assert (x.shape, x.dtype) == ((4, 1, 2, 3, 4, 7), torch.int64)
    with pytest.raises(ss.TensorTypeError, match="expected b = 5"):
        check(x, hint, b=5, k=7)
    with pytest.raises(ValueError, match="Did you mean 'batch'"):
        example(hint, bacth=2)
    with pytest.raises(ValueError, match="not a size"):
        example(hint, a=2.5)
    with pytest.raises(ss.AnnotationError, match="no example can be made of Tensor"):
        example(Tensor)


def test_a_default_device_that_was_unset_is_the_cpu():
    torch.set_default_device(None)
    assert example(Float[Tensor, "2"]).device == torch.device("cpu")
