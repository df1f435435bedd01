from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
import torch
from torch import nn

import shapesafe as ss
from tests.params.models import MLP, Mixed, Tied


class Pair(NamedTuple):
    weight: torch.Tensor
    rest: object


@dataclass(frozen=True, slots=True)
class Layer:
    weight: torch.Tensor
    rest: object
    width: int = field(default=3, init=False)


@pytest.mark.parametrize("make", [MLP, Mixed, Tied])
def test_a_round_trip_keeps_every_name_type_and_value(make):
    params = ss.flatten_parameters(make())
    dependent = ss.to_dependent(params)
    again = ss.to_parameter(dependent)
    assert isinstance(again, ss.Parameters)
    assert params.signature == dependent.signature == again.signature
    for old, view, new in zip(params, dependent, again, strict=True):
        assert type(view) is torch.Tensor
        assert view.data_ptr() == old.data_ptr()
        assert type(new) is nn.Parameter
        assert new.is_leaf
        assert torch.equal(new, old)


def test_a_round_trip_keeps_mixed_devices():
    model = MLP()
    model.head.to("meta")
    params = ss.flatten_parameters(model)
    assert ss.to_parameter(ss.to_dependent(params)).signature == params.signature


@pytest.mark.parametrize("enabled", [True, False])
def test_dependent_tensors_stay_in_the_graph(enabled):
    model = MLP()
    with torch.set_grad_enabled(enabled):
        dependent = ss.to_dependent(model)
    (3 * dependent["head.bias"]).sum().backward()
    assert model.head.bias.grad.tolist() == [3, 3, 3]


def test_new_parameters_are_cut_from_the_graph_and_from_the_storage():
    model = MLP()
    new = ss.to_parameter(ss.to_dependent(model))
    new["head.bias"].sum().backward()
    assert model.head.bias.grad is None
    assert new["head.bias"].data_ptr() != model.head.bias.data_ptr()


def test_trainability_comes_from_the_parameter_and_not_from_the_graph():
    params = ss.flatten_parameters(Mixed())
    with torch.no_grad():
        doubled = params.map(lambda tensor: tensor * 2)
    assert ss.to_parameter(doubled).signature == params.signature


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b: (a, b),
        lambda a, b: [a, b],
        Pair,
        Layer,
        lambda a, b: {"weight": a, "rest": b},
        lambda a, b: OrderedDict(weight=a, rest=b),
        lambda a, b: defaultdict(list, weight=a, rest=b),
    ],
)
def test_structures_keep_their_class(build):
    def parts(value):
        if isinstance(value, Layer):
            return value.weight, value.rest
        return tuple(value.values() if isinstance(value, dict) else value)

    weight, frozen = nn.Parameter(torch.randn(2)), nn.Parameter(torch.randn(3), False)
    original = build(weight, {"inner": (frozen, "label", None)})
    dependent = ss.to_dependent(original)
    again = ss.to_parameter(dependent)
    gradient = ss.grad(parts(dependent)[0].square().sum(), original)
    assert type(dependent) is type(again) is type(gradient) is type(original)
    assert parts(original)[0] is weight
    assert type(parts(dependent)[0]) is torch.Tensor
    new_weight, rest = parts(again)
    assert (new_weight.requires_grad, rest["inner"][0].requires_grad) == (True, False)
    assert torch.equal(rest["inner"][0], frozen)
    assert rest["inner"][1:] == ("label", None)
    assert torch.equal(parts(gradient)[0], 2 * weight)
    assert parts(gradient)[1]["inner"][0].tolist() == [0, 0, 0]


def test_ties_within_a_structure_are_kept():
    weight = nn.Parameter(torch.ones(2))
    first, second = ss.to_parameter(ss.to_dependent((weight, weight)))
    assert first is second


def test_fresh_data_becomes_trainable_if_it_can():
    assert ss.to_parameter(torch.zeros(2)).requires_grad
    assert not ss.to_parameter(torch.arange(2)).requires_grad


def test_a_sparse_parameter_makes_the_round_trip():
    weight = nn.Parameter(torch.eye(2).to_sparse())
    again = ss.to_parameter(ss.to_dependent(weight))
    assert again.is_sparse
    assert torch.equal(again.to_dense(), torch.eye(2))


def test_what_holds_no_tensors_is_refused():
    with pytest.raises(TypeError, match=r"to_dependent takes a model.*got the class MLP"):
        ss.to_dependent(MLP)
