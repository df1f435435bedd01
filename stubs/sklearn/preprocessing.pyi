"""The scalers, which keep the shape of an array and make floats of its integers."""

import numpy as np
from torch._shapesafe import Unlisted

class _Scaler(Unlisted):
    def __init__(self, *args, **options):
        self._gives_arrays = True
    def set_output(self, *, transform=None):
        self._gives_arrays = False
        return self
    def fit(self, X, *args, **options):
        return self
    def transform(self, X, *args, **options):
        if not (self._gives_arrays and isinstance(X, np.ndarray)):
            return Unlisted()
        return X * 1.0

    fit_transform = inverse_transform = transform

class StandardScaler(_Scaler): ...
class MinMaxScaler(_Scaler): ...
class MaxAbsScaler(_Scaler): ...
class RobustScaler(_Scaler): ...
