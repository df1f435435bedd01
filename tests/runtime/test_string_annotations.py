from __future__ import annotations

import dataclasses
import sys
import warnings
from typing import TYPE_CHECKING

import jaxtyping
import pytest
from torch import ones

from shapesafe import AnnotationError, AnnotationWarning, Dim, TensorTypeError, checked

if TYPE_CHECKING:
    import torch as th
    from not_installed_anywhere import Missing
    from sklearn.gaussian_process import GaussianProcessRegressor
    from torch import Tensor

    from shapesafe import Float

    Vector = Float[Tensor, "n"]

pytestmark = pytest.mark.filterwarnings("error")


@checked
def first(x: Vector, y: Float[th.Tensor, "n"], later: Later) -> Vector:
    return x


@checked
@dataclasses.dataclass
class Later:
    n: Dim
    x: Vector
    rest: Later | None = None


def test_names_for_type_checkers_and_names_defined_later():
    later = Later(3, ones(3), Later(2, ones(2)))
    assert len(first(ones(3), ones(3), later)) == 3
    with pytest.raises(TensorTypeError, match="y has size 4"):
        first(ones(3), ones(4), later)
    later.rest.x = ones(5)
    with pytest.raises(TensorTypeError, match=r"later\.rest\.x has size 5"):
        first(ones(3), ones(3), later)
    with pytest.raises(TensorTypeError, match="x has size 2"):
        Later(3, ones(2))


def test_names_of_an_enclosing_function_that_has_returned():
    def make():
        row = jaxtyping.Float[sys.modules["torch"].Tensor, "2"]

        class Local:
            class Config: ...

            @checked
            def list(self, x: list[row], config: Config) -> Local:
                return self

        return Local

    local = make()
    assert isinstance(local().list([ones(2)], local.Config()), local)
    with pytest.raises(TensorTypeError, match=r"x\[0\]"):
        local().list([ones(3)], local.Config())
    with pytest.raises(TensorTypeError, match="expected Config"):
        local().list([], None)


def test_an_unresolved_name_is_named_once_and_the_rest_is_checked():
    def make():
        @checked
        def function(
            pair: tuple[Vector, Missing.Thing[int] | None],
            y: Vector,
            z: 1 + "a",
            w: Float[Typo, "n"] = 0,
        ): ...

        return function

    with pytest.warns(AnnotationWarning) as caught:
        make()((ones(3), 1), ones(3), 0, ones(9))
    assert len(caught) == 3
    assert "function: the annotation of pair" in str(caught[0].message)
    assert "'Missing'" in str(caught[0].message)
    assert caught[0].filename == __file__
    with pytest.raises(TensorTypeError, match="y has size 4"):
        make()((ones(3), 1), ones(4), 0)


def test_a_library_that_the_program_does_without_is_not_imported(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("sklearn")]:
        monkeypatch.delitem(sys.modules, name)

    @checked
    def function(model: GaussianProcessRegressor | None): ...

    with warnings.catch_warnings(action="ignore"):
        function(None)
    assert "sklearn" not in sys.modules


def test_a_malformed_shape_is_an_error_that_names_the_function():
    @checked
    def function(x: jaxtyping.Float[Tensor, "b, d"]): ...

    with pytest.raises(AnnotationError, match=r"function \(.*annotation of x.*spaces"):
        function(ones(1, 1))
