import inspect
import pickle
import traceback

import jaxtyping
import numpy as np
import pytest
import torch
from torch import Tensor, nn, ones

import shapesafe as ss
from shapesafe import Float, Int


class Model(nn.Module):
    @ss.checked
    def forward(
        self, x: Float[Tensor, "batch 3"], y: Int[Tensor, "batch"], scale: float = 1
    ) -> Float[Tensor, ""]:
        return x.sum(0)


def failure(call, *args, **kwargs):
    with pytest.raises(ss.TensorTypeError) as caught:
        call(*args, **kwargs)
    return caught.value


def test_the_whole_message():
    error = failure(Model(), ones(4, 3), ones(4, 1).long())
    assert str(error).splitlines() == [
        "Model.forward: y has 2 axes, expected 1  [shape]",
        '    expected:    Int[Tensor, "batch"]',
        "    got:         int64[4, 1]",
        "    bound:       batch = 4, by axis 0 of x",
        "    called with: x: float32[4, 3]",
        "                 y: int64[4, 1]",
        "                 scale: 1",
        "    hint:        drop the axis of size 1 with y.squeeze(1)",
    ]


def test_the_error_is_jaxtypings_and_crosses_processes():
    error = pickle.loads(pickle.dumps(failure(ss.check, ones(1), Int[Tensor, "1"])))
    assert isinstance(error, jaxtyping.TypeCheckError)
    assert error.code == "dtype"


@pytest.mark.parametrize(
    ("value", "hint", "advice"),
    [
        (ones(3, 8), Float[Tensor, "batch 3"], "transposed; try value.transpose(0, 1)"),
        (ones(3), Float[Tensor, "batch 3"], "batch axis seems to be missing"),
        (ones(2, 8, 8, 3), Float[Tensor, "b 3 h w"], "permute(0, 3, 1, 2)"),
        (ones(2, 8, 8), Float[Tensor, "b 64"], "flatten(1)"),
        (torch.from_numpy(np.ones(2)), ss.Float32[Tensor, "2"], "NumPy makes float64"),
        (np.ones(2), Float[Tensor, "2"], "torch.as_tensor(value)"),
        (ones(2), Float[Tensor, "2", ss.CUDA], "value.to('cuda')"),
    ],
)
def test_likely_fixes(value, hint, advice):
    assert advice in str(failure(ss.check, value, hint))


def test_no_hint_where_none_would_help():
    assert "hint:" not in str(failure(ss.check, ones(4, 5), Float[Tensor, "batch 3"]))


def test_the_traceback_ends_in_the_users_code_and_has_none_of_ours():
    source, start = inspect.getsourcelines(Model.forward)
    for error, line in [
        (failure(Model(), ones(4), None), start),
        (failure(Model(), ones(4, 3), ones(4).long()), start + len(source) - 1),
        (failure(ss.check, 1, Tensor), failure.__code__.co_firstlineno + 2),
    ]:
        frames = traceback.extract_tb(error.__traceback__)
        assert (frames[-1].filename, frames[-1].lineno) == (__file__, line)
        assert not any("shapesafe/runtime" in frame.filename for frame in frames)
        assert error.__context__ is None
