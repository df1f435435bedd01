"""`adopt` refuses an optimizer whose state its first step would fail on."""

import re

import pytest
import torch
from torch import nn

import shapesafe as ss


def stepped_adam(model):
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    return optimizer


def test_adopt_with_state_on_another_device():
    """adopt refuses an optimizer whose state is on another device than its parameter."""
    model = nn.Linear(4, 1)
    optimizer = stepped_adam(model)
    state = optimizer.state[model.weight]
    state["exp_avg"] = state["exp_avg"].to("meta")
    with pytest.raises(Exception, match=r"meta|device"):
        ss.adopt(optimizer, model)


def test_adopt_with_state_of_another_dtype():
    """After model.double(), adopt refuses float32 moments or converts them."""
    model = nn.Linear(4, 1)
    optimizer = stepped_adam(model)
    model.double()
    try:
        ss.adopt(optimizer, model)
    except Exception as error:
        assert re.search("float32|dtype", str(error))
        return
    optimizer.step()


def test_the_advice_for_state_that_a_cast_left_behind_works():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adagrad(model.parameters())  # it makes its state at once
    model.double()
    with pytest.raises(ss.ParameterMismatchError, match=r"weight has the dtype torch\.float64"):
        ss.adopt(optimizer, model)
    optimizer.load_state_dict(optimizer.state_dict())
    ss.adopt(optimizer, model).backward_step(model(torch.ones(4).double()).sum())
    assert optimizer.state[model.weight]["sum"].tolist() == [[1.0] * 4]
