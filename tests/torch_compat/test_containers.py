from collections import defaultdict
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

import pytest
import torch

from shapesafe.torch_compat.containers import leaves, map_instances, map_nested, tensors_in


class Pair(NamedTuple):
    first: object
    second: object


@dataclass(frozen=True)
class Record:
    first: object
    second: object
    unset: object = field(init=False, compare=False)


BUILDERS = {
    "tuple": lambda a, b: (a, b),
    "list": lambda a, b: [a, b],
    "named tuple": Pair,
    "dataclass": Record,
    "defaultdict": lambda a, b: defaultdict(list, a=a, b=b),
    "read-only mapping": lambda a, b: MappingProxyType({"a": a, "b": b}),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_a_mapped_structure_keeps_its_classes_and_leaves_the_original(build):
    original = build(1, [build("a", 3)])
    doubled = map_nested(lambda leaf: leaf * 2, original)
    assert type(doubled) is type(original)
    assert doubled == build(2, [build("aa", 6)])
    assert list(leaves(original)) == [1, "a", 3]


def test_a_container_can_count_as_a_leaf():
    structure = {"pair": Pair(1, 2), "rest": [3]}
    assert map_instances(sum, structure, (Pair,)) == {"pair": 3, "rest": [3]}
    assert list(leaves(structure, lambda value: isinstance(value, Pair))) == [Pair(1, 2), 3]


def test_torchs_own_tuples_are_walked():
    result = torch.ones(2, 3).max(0)
    assert [tensor.dtype for tensor in tensors_in([result, "a"])] == [torch.float32, torch.int64]
    assert map_instances(torch.neg, result, (torch.Tensor,)).values.tolist() == [-1, -1, -1]
