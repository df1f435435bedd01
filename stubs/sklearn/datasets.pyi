"""scikit-learn's small datasets and generators, whose features are float64."""

import numpy as np
from sklearn.utils import Bunch
from torch._shapesafe import Unlisted

def _labelled(samples, features, target=np.int64):
    return np.zeros((samples, features)), np.zeros(samples, target)

class _Bunch(Bunch):
    def __init__(self, data, target):
        self.data, self.target = data, target

def _loader(samples, features, target=np.int64):
    def load(*, return_X_y=False, as_frame=False, **options):
        if as_frame or options:
            return Unlisted()
        arrays = _labelled(samples, features, target)
        return arrays if return_X_y else _Bunch(*arrays)

    return load

load_iris = _loader(150, 4)
load_wine = _loader(178, 13)
load_digits = _loader(1797, 64)
load_breast_cancer = _loader(569, 30)
load_diabetes = _loader(442, 10, np.float64)

def make_classification(n_samples=100, n_features=20, *, return_X_y=True, **options):
    return _labelled(n_samples, n_features) if return_X_y else Unlisted()

def make_moons(n_samples=100, **options):
    return _labelled(n_samples if isinstance(n_samples, int) else sum(n_samples), 2)

make_circles = make_moons

def make_regression(n_samples=100, n_features=100, *, n_targets=1, coef=False, **options):
    return Unlisted() if coef or n_targets != 1 else _labelled(n_samples, n_features, np.float64)
