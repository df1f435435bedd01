import math

import numpy as np
import torch
from torch._shapesafe import Unlisted

def _count(size, total, rounded):
    return rounded(size * total) if isinstance(size, float) else size

def train_test_split(*arrays, test_size=None, train_size=None, **options):
    if not all(isinstance(array, (np.ndarray, torch.Tensor)) for array in arrays):
        return Unlisted()
    total = len(arrays[0])
    if train_size is None:
        test = _count(0.25 if test_size is None else test_size, total, math.ceil)
        train = total - test
    else:
        train = _count(train_size, total, math.floor)
        test = total - train if test_size is None else _count(test_size, total, math.ceil)
    return [array[:count] for array in arrays for count in (train, test)]
