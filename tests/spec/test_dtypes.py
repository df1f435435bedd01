import jaxtyping
import pytest

import shapesafe
from shapesafe.spec.dtypes import DTYPE_CLASSES

NAMES = [
    name
    for name, value in vars(jaxtyping).items()
    if isinstance(value, type) and jaxtyping.AbstractDtype in value.__bases__
]


@pytest.mark.parametrize("name", NAMES)
def test_each_of_jaxtypings_classes_is_here_with_the_same_members(name):
    theirs = getattr(jaxtyping, name).dtypes
    newer = {"float4_e2m1fn"} - set(jaxtyping.Float.dtypes)
    ours = DTYPE_CLASSES[name].members
    assert (ours and ours - newer) == (None if name == "Shaped" else frozenset(theirs))
    assert name in shapesafe.__all__
