import dataclasses
import inspect

import numpy as np
import pytest
import torch

import shapesafe as ss

CLASSES = [ss.SGD, ss.Adam, ss.AdamW, ss.Adagrad, ss.RMSprop, ss.LBFGS]
NO_EFFECT_ON_THE_RESULT = {"params", "foreach", "fused", "capturable", "differentiable"}


def make(cls, *args, **options):
    """As a user's call: under the import hook, an ill-typed option would not get this far."""
    made = cls.__new__(cls)
    inspect.unwrap(cls.__init__)(made, *args, **options)
    return made


@pytest.mark.parametrize("cls", CLASSES)
def test_every_option_of_torch_is_here_with_its_default(cls):
    theirs = inspect.signature(getattr(torch.optim, cls.__name__)).parameters
    newer = {ss.LBFGS: {"maximize": False}, ss.Adam: {"decoupled_weight_decay": False}}
    assert cls().as_dict() == newer.get(cls, {}) | {
        name: option.default
        for name, option in theirs.items()
        if name not in NO_EFFECT_ON_THE_RESULT
    }


@pytest.mark.parametrize("cls", CLASSES)
def test_options_are_frozen_hashable_values(cls):
    assert len({cls(0.5), cls(lr=0.5), cls(lr=0.25)}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        cls().lr = 1.0


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("lr", [-1e-3, float("nan"), float("inf")])
def test_a_bad_rate_is_refused(cls, lr):
    with pytest.raises(ValueError, match=f"{cls.__name__}: lr must be"):
        cls(lr=lr)


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (ss.SGD, {"nesterov": True}, "nesterov=True needs a momentum"),
        (ss.SGD, {"nesterov": True, "momentum": 0.9, "dampening": 0.1}, "no dampening"),
        (ss.SGD, {"momentum": -1}, "momentum must be 0 or more"),
        (ss.Adam, {"betas": (0.9, 1.0)}, "betas must each be at least 0 and below 1"),
        (ss.AdamW, {"betas": (0.9, 0.9, 0.9)}, "betas must be a pair"),
        (ss.AdamW, {"weight_decay": -1}, "weight_decay must be 0 or more"),
        (ss.Adagrad, {"lr_decay": -1}, "lr_decay must be 0 or more"),
        (ss.RMSprop, {"eps": -1}, "eps must be 0 or more"),
        (ss.LBFGS, {"history_size": 0}, "history_size must be 1 or more"),
        (ss.LBFGS, {"line_search_fn": "wolfe"}, "None or 'strong_wolfe'"),
    ],
)
def test_an_invalid_option_is_refused(cls, options, message):
    with pytest.raises(ValueError, match=message):
        make(cls, **options)


def test_text_from_a_config_file_is_not_taken_for_a_value():
    with pytest.raises(TypeError, match="lr"):
        make(ss.Adam, lr="1e-3")
    with pytest.raises(TypeError, match="amsgrad"):
        make(ss.Adam, amsgrad="false")


def test_torchs_habit_of_passing_parameters_first_is_explained():
    with pytest.raises(TypeError, match=r"init_optimizer"):
        make(ss.Adam, torch.nn.Linear(1, 1).parameters())


def test_numbers_and_pairs_of_any_kind_are_normalised():
    options = make(ss.Adam, lr=np.float32(0.5), betas=[0, 0.9])
    assert (type(options.lr), options.betas) == (float, (0.0, 0.9))
