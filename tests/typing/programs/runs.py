"""What a training script passes at run time passes mypy too."""

from typing import assert_type

import numpy as np
from networks import CNN, MLP
from torch import Tensor
from torch.utils.data import Subset, TensorDataset

import shapesafe as ss


def extras_in_a_variable(mlp: MLP, cnn: CNN) -> None:
    extra = {"critic": cnn, "state": ss.init_optimizer(ss.Adam(), cnn)}
    ss.save_checkpoint("path", mlp, extra=extra)
    ss.load_checkpoint("path", mlp, extra=extra)


def splits(x: Tensor) -> None:
    array = np.zeros(3)
    assert_type(ss.split_data((x, x))[0], tuple[Tensor, Tensor])
    assert_type(ss.split_data(array)[0], Tensor)
    assert_type(ss.split_data((array, x))[0], tuple[Tensor, ...])
    assert_type(ss.split_data({"x": array})[0], dict[str, Tensor])
    assert_type(ss.split_data(TensorDataset(x))[0], Subset[tuple[Tensor, ...]])
