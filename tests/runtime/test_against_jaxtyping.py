"""On jaxtyping's own annotations, `checked` gives jaxtyping's verdict."""

import random
from collections import Counter
from typing import Optional

import jaxtyping
import numpy as np
import pytest
import torch
from beartype import beartype

import shapesafe as ss
from shapesafe.runtime.arrays import TORCH_DTYPES
from shapesafe.runtime.blame import describe
from shapesafe.runtime.contract import contract_of
from shapesafe.spec.dtypes import DTYPE_CLASSES

SINGLE = ["a", "b", "c", "a", "b", "#a", "#b", "1", "2", "#2", "_", "_x", "n=2", "n=a", "0", "{k}"]
SYMBOLIC = ["a+1", "a*b", "2*a-b", "a//2", "a/2", "min(a,b)", "#a+b", "{k}+a", "a%2", "a**2"]
VARIADIC = ["...", "*v", "*v", "*#v", "#*v", "*w", "*a", "*_"]
DTYPES = ["Float", "Float", "Float", "Shaped", "Float32", "Num", "Real", "Inexact"]


def verdict(call, *args):
    try:
        call(*args)
    except (jaxtyping.AnnotationError, ss.AnnotationError):
        return "bad annotation"
    except jaxtyping.TypeCheckError:
        return "rejected"
    return "accepted"


def draw_axes(rng, symbolic):
    axes = [rng.choice(SYMBOLIC if rng.random() < symbolic else SINGLE) for _ in range(3)]
    axes = axes[: rng.randint(0, 3)]
    if rng.random() < 0.4:
        axes.insert(rng.randint(0, len(axes)), rng.choice(VARIADIC))
    return axes


def draw_sizes(rng, axes, a, b, group):
    """Sizes that mostly fit, for wrong ones at random would be too easy."""
    fitting = {"a": a, "b": b, "a+1": a + 1, "a*b": a * b, "a//2": a // 2, "min(a,b)": min(a, b)}
    fitting |= {"0": 0, "1": 1, "a+b": a + b, "{k}+a": 2 + a, "a%2": a % 2, "a**2": a * a}
    sizes = []
    for axis in axes:
        if axis in VARIADIC:
            stretched = [rng.choice([1, size]) for size in group][rng.randint(0, 1) :]
            sizes += stretched if rng.random() < (0.6 if "#" in axis else 0.1) else group
        elif rng.random() < (0.4 if "#" in axis else 0.04):
            sizes.append(rng.choice([1, 1, 2, 3]))
        else:
            sizes.append(fitting.get(axis.lstrip("#").removeprefix("n="), 2))
    return sizes[1:] if rng.random() < 0.03 else sizes


def draw_slot(rng, symbolic):
    """An annotation, and a function that draws a value for it."""
    axes, form = draw_axes(rng, symbolic), rng.choice(["plain"] * 5 + ["numpy", "optional", "pair"])
    array_type = np.ndarray if form == "numpy" else torch.Tensor
    hint = getattr(jaxtyping, rng.choice(DTYPES))[array_type, " ".join(axes)]

    def value(*truth):
        dtype = rng.choice([torch.float32] * 20 + [torch.float64, torch.int64, torch.bool])
        tensor = torch.empty(draw_sizes(rng, axes, *truth), dtype=dtype)
        return tensor.numpy() if form == "numpy" else tensor

    if form == "optional":
        return Optional[hint], lambda *truth: rng.choice([None, value(*truth)])  # noqa: UP045
    if form == "pair":
        return tuple[hint, hint], lambda *truth: (value(*truth), value(*truth))
    return hint, value


def test_random_signatures():
    rng, seen = random.Random(0), Counter()
    for _ in range(400):
        slots = [draw_slot(rng, symbolic) for symbolic in (0.02, 0.1, 0.1, 0.3)]

        def function(x, y, z, result, k=2):
            return result

        names = ["x", "y", "z", "return"]
        function.__annotations__ = {n: hint for n, (hint, _) in zip(names, slots, strict=True)}
        ours, theirs = ss.checked(function), jaxtyping.jaxtyped(typechecker=beartype)(function)
        contract = contract_of(function)

        def by_matching(x, y, z, result, contract=contract):
            contract.check_result(result, contract.check_arguments(dict(x=x, y=y, z=z, k=2)))  # noqa: C408

        for _ in range(10):
            truth = rng.randint(0, 4), rng.randint(1, 3), [3, 2][: rng.randint(0, 2)]
            values = [value(*truth) for _, value in slots]
            expected = verdict(theirs, *values)
            context = function.__annotations__, [describe(v) for v in values]
            assert verdict(ours, *values) == expected, context
            assert verdict(by_matching, *values) == expected, context
            seen[expected] += 1
    assert min(seen["accepted"], seen["rejected"]) > 800
    assert seen["bad annotation"] > 50


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_dtype_against_every_class():
    tensors = [torch.empty(1, dtype=d) for name, d in TORCH_DTYPES.items() if name[0] != "q"]
    for name in DTYPE_CLASSES.keys() & vars(jaxtyping).keys():
        hint = getattr(jaxtyping, name)[torch.Tensor, "n"]
        for tensor in tensors:
            accepted = verdict(ss.check, tensor, hint) == "accepted"
            assert accepted == isinstance(tensor, hint), (name, tensor.dtype)


def test_what_jaxtyping_cannot_parse_is_refused_too():
    rng, refused = random.Random(0), 0
    for _ in range(2000):
        text = "".join(rng.choices(["a", "2", " ", " ", "#", "*", "_", "...", ",", "="], k=4))
        try:
            jaxtyping.Float[torch.Tensor, text]
        except ValueError:
            refused += 1
            with pytest.raises(ss.AnnotationError):
                ss.Float[torch.Tensor, text]
    assert refused > 500
