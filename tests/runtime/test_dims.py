import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from torch import Tensor, nn, ones

from shapesafe import Dim, Float, TensorTypeError, checked, set_dims


@checked
class Head(nn.Module):
    def __init__(self, features: Dim, classes: Dim = 3) -> None:
        super().__init__()
        self.layer = nn.Linear(features, classes)

    def forward(self, x: Float[Tensor, "batch features"]) -> Float[Tensor, "batch classes"]:
        return self.layer(x)

    def blank(self, classes: Dim) -> Float[Tensor, "classes"]:
        return ones(classes)


class Plain(Head):
    def __init__(self):
        super().__init__(4)


@checked
class WithBackground(Head):
    def __init__(self, classes: Dim) -> None:
        super().__init__(4, classes + 1)

    def forward(self, x: Float[Tensor, "batch features"]) -> Float[Tensor, "batch classes"]:
        return super().forward(x)[:, 1:]


@dataclass
class Config:
    width: Dim = 4


@dataclass
class Other:
    width: Dim = 5


def test_a_dim_argument_binds_for_that_call_wherever_it_stands():
    @checked
    def pad(x: Float[Tensor, "n-1"], n: Dim, m: Dim | None = None) -> Float[Tensor, "m"]:
        return ones(7)

    assert len(pad(ones(2), 3)) == len(pad(ones(2), np.int64(3), 7)) == 7
    for arguments, message in [((4,), "n-1 = 3"), ((3, 8), "m = 8"), ((-1,), "0 or more")]:
        with pytest.raises(TensorTypeError, match=message):
            pad(ones(2), *arguments)
    with pytest.raises(TensorTypeError, match=r"n is 3\.0, expected Dim"):
        pad(ones(2), 3.0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Head(4),
        lambda: copy.deepcopy(Head(4)),
        lambda: pickle.loads(pickle.dumps(Head(4))),
        Plain,
        lambda: WithBackground(3),
    ],
)
def test_an_instance_keeps_its_dims(make):
    model = make()
    Head(9, 9)
    assert model(ones(2, 4)).shape == (2, 3)
    assert list(model.state_dict()) == ["layer.weight", "layer.bias"]
    assert len(model.blank(8)) == 8
    with pytest.raises(TensorTypeError, match="expected features = 4"):
        model(ones(2, 5))


def test_fields_of_a_config_bind_unless_two_configs_disagree():
    @checked
    class Model:
        def __init__(self, config: Config, other: Other | None = None) -> None: ...

        def run(self, x: Float[Tensor, "width"]) -> int:
            return len(x)

    assert Model(Config(), Other()).run(ones(9)) == 9
    with pytest.raises(TensorTypeError, match="width = 4"):
        Model(Config()).run(ones(9))


def test_a_dataclass_shares_its_fields_with_its_methods_and_gains_no_attribute():
    @checked
    @dataclass
    class Grid:
        width: Dim

        def fill(self, x: Float[Tensor, "width"]) -> int:
            return len(x)

    grid = Grid(3)
    assert vars(grid) == {"width": 3}
    grid.width = 4
    assert grid.fill(ones(4)) == 4
    with pytest.raises(TensorTypeError, match="width = 4"):
        grid.fill(ones(3))


def test_a_negative_default_and_a_static_methods_argument_bind_nothing():
    @checked
    class Model:
        def __init__(self, d: Dim = -1) -> None: ...

        def run(self, x: Float[Tensor, "d"]) -> int:
            return len(x)

        @staticmethod
        def static(model, x: Float[Tensor, "d"]) -> int:
            return len(x)

    assert Model().run(ones(3)) == Model.static(Model(4), ones(3)) == 3


def test_set_dims():
    model = Head(4)
    twin = copy.copy(model)
    model.layer = nn.Linear(4, 5)
    with pytest.raises(TensorTypeError, match=r"set_dims\(model, classes=5\)"):
        model(ones(2, 4))
    with pytest.raises(ValueError, match="Did you mean 'classes'"):
        set_dims(model, features=1, clases=5)
    with pytest.raises(ValueError, match="not a size"):
        set_dims(model, features=1, classes=-5)
    assert set_dims(model, classes=5)(ones(2, 4)).shape == (2, 5)
    with pytest.raises(TensorTypeError, match="classes = 3"):
        twin(ones(2, 4))


def test_with_the_checks_off_checked_does_nothing_and_set_dims_still_works(monkeypatch):
    monkeypatch.setenv("SHAPESAFE_DISABLE", "1")

    class Model:
        def __init__(self, width: Dim) -> None: ...

    constructor = Model.__init__
    assert checked(constructor) is constructor
    assert checked(Model).__init__ is constructor
    assert isinstance(set_dims(Model(1), width=2), Model)


def test_dim_binds_whatever_the_instance_is_called():
    """A Dim of __init__ binds in a method whose first argument is not called self."""

    @checked
    class Block(nn.Module):
        def __init__(this, width: Dim):
            super().__init__()

        def forward(this, x: Float[Tensor, "batch width"]):
            return x

    Block(4)(ones(2, 4))
    with pytest.raises(TensorTypeError):
        Block(4)(ones(2, 5))


def test_a_static_method_does_not_see_the_dims_of_its_first_argument():
    @checked
    class Block(nn.Module):
        def __init__(self, width: Dim):
            super().__init__()

        @staticmethod
        def resize(other, x: Float[Tensor, "batch width"]):
            return x

    assert Block.resize(Block(4), ones(2, 5)).shape == (2, 5)
