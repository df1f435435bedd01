import doctest
import importlib
import pkgutil

import torch

from shapesafe import optim, params


def test_the_examples_in_docstrings_are_true():
    names = {
        name: getattr(package, name) for package in (params, optim) for name in package.__all__
    }
    attempted = 0
    for package in (params, optim):
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(found.name)
            result = doctest.testmod(module, globs=names | {"torch": torch, "nn": torch.nn})
            assert not result.failed, found.name
            attempted += result.attempted
    assert attempted > 40
