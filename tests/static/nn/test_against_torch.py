"""Every layer and function of torch.nn, and damaged copies of each call, against real torch."""

import ast
import os
import random
import re
from functools import cache

import einops.layers.torch  # noqa: F401  (the samples reach it through `einops`)
import pytest

from shapesafe.static.rules import all_rules
from shapesafe.static.stubs.finder import StubFinder
from tests.static.nn.function_samples import FUNCTION_SAMPLES
from tests.static.nn.installed import is_too_new
from tests.static.nn.layer_samples import LAYER_SAMPLES
from tests.static.operators import oracle, variations
from tests.static.operators.table import Case, Operand

# `make sweep-layers` raises this, to try every variation.
SAMPLE = int(os.environ.get("LAYER_SAMPLE", "1500"))
DTYPES = {"f": "float32", "i": "int64"}


def as_case(text):
    operands = []

    def extract(match):
        operands.append(Operand(DTYPES[match[1]], tuple(map(int, re.findall(r"\d+", match[2])))))
        return f"t{len(operands) - 1}"

    statement = re.sub(r"\b([fi])\(([\d, ]*)\)", extract, text.removeprefix("?"))
    statement = re.sub(r"\bnn\.", "torch.nn.", statement).replace("F.", "torch.nn.functional.")
    return Case(text.partition("(")[0], f"r = {statement}", tuple(operands), exact=text[0] != "?")


@cache
def cases(kind):
    samples = {"layers": LAYER_SAMPLES, "functions": FUNCTION_SAMPLES}[kind]
    return [as_case(text) for text in samples if not is_too_new(text)]


def crashes_torch(case):
    """Grouped attention divides by the number of heads, unchecked."""
    return "enable_gqa" in case.statement and any(0 in operand.shape for operand in case.operands)


kinds = pytest.mark.parametrize("kind", ["layers", "functions"])


def test_every_function_has_a_sample():
    stub = ast.parse(StubFinder().find("torch.nn.functional").read_text())
    names = {f"torch.nn.functional.{n.name}" for n in stub.body if isinstance(n, ast.FunctionDef)}
    names |= {name for name in all_rules() if name.startswith("torch.nn.") and "._" not in name}
    statements = " ".join(case.statement for case in map(as_case, FUNCTION_SAMPLES))
    assert [name for name in sorted(names) if f"{name}(" not in statements] == []


@kinds
def test_results_are_torchs(kind, tmp_path):
    result = oracle.compare(cases(kind), tmp_path)
    assert result.wrong + result.vague == []
    assert result.counts["right"] >= sum(case.exact for case in cases(kind))


@kinds
def test_symbolic_sizes(kind, tmp_path):
    result = oracle.compare(cases(kind), tmp_path, oracle.named_axes)
    assert result.wrong == []
    assert result.counts["right"] > 0.95 * result.counts.total()


@kinds
@pytest.mark.parametrize("axes", [oracle.open_front, oracle.open_back])
def test_unknown_ranks(kind, axes, tmp_path):
    assert oracle.compare(cases(kind), tmp_path, axes).wrong == []


@kinds
def test_gradient_flags(kind, tmp_path):
    assert oracle.compare(cases(kind), tmp_path, grad=True).wrong == []


@kinds
@pytest.mark.parametrize(
    ("vary", "caught"), [(variations.other_shapes, 0.8), (variations.other_dtypes, 0.6)]
)
def test_variations(kind, vary, caught, tmp_path):
    varied = list(dict.fromkeys(new for case in cases(kind) for new in vary(case)))
    varied = [case for case in varied if not crashes_torch(case)]
    result = oracle.compare(random.Random(0).sample(varied, min(SAMPLE, len(varied))), tmp_path)
    counts = result.counts
    assert result.wrong == []
    assert counts["right"] > 0.9 * (counts["right"] + counts["unknown"])
    assert counts["caught"] > caught * (counts["caught"] + counts["missed"])
