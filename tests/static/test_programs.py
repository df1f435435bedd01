"""The programs' comments against the checker, and against real torch.

A function named `good_*` must run at every size tried, `bad_*` at none, and `some_*` at some.
"""

import ast
import inspect
import itertools
import re
import sys
import types
from pathlib import Path

import pytest
import torch

import shapesafe as ss
from shapesafe.spec.expressions import evaluate, parse_expression
from tests.static.harness import TYPE, expectations, mismatches

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))
SIZES = [
    {"batch": 1, "n": 4, "m": 4, "h": 8, "w": 8, "d": 8},
    {"batch": 4, "n": 4, "m": 4, "h": 8, "w": 8, "d": 8},
    {"batch": 2, "n": 5, "m": 3, "h": 9, "w": 6, "d": 8},
]
FAILURES = (RuntimeError, ValueError, IndexError, AssertionError, TypeError, AttributeError)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_the_checker_finds_what_the_comments_say(path):
    assert mismatches(path) == []


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_torch_agrees_with_the_comments(path, monkeypatch):
    seen = []
    module = load_with_probes(path, seen, monkeypatch)
    claims = expectations(path, TYPE)
    cases = {n: f for n, f in vars(module).items() if n.startswith(("good_", "bad_", "some_"))}
    assert cases
    for name, function in cases.items():
        outcomes = set()
        for sizes in SIZES:
            seen.clear()
            outcomes |= set(outcomes_at(function, sizes))
            for line, value in seen:
                assert_is_of_type(value, claims[line][1], sizes, f"{name}, line {line}")
        wanted = {"good": {True}, "bad": {False}, "some": {True, False}}[name.partition("_")[0]]
        assert outcomes == wanted, name


def load_with_probes(path, seen, monkeypatch):
    """Import the program so that each line with a claim records its value."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        is_claimed = getattr(node, "lineno", 0) in expectations(path, TYPE)
        if is_claimed and isinstance(node, ast.Assign | ast.AnnAssign | ast.Return):
            node.value = ast.Call(
                ast.Name("probe", ast.Load()), [ast.Constant(node.lineno), node.value], []
            )
    module = types.ModuleType(f"program_{path.stem}")
    module.probe = lambda line, value: seen.append((line, value)) or value
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(ast.fix_missing_locations(tree), str(path), "exec"), vars(module))
    return module


def outcomes_at(function, sizes):
    """Whether each call succeeds, over both values of every flag."""
    choices = []
    for name, hint in inspect.get_annotations(function, eval_str=True).items():
        if hint is bool:
            choices.append([False, True])
        elif hint is int:
            choices.append([0, 1, 3])
        elif name != "return":
            used = {
                axis: size
                for axis, size in sizes.items()
                if axis in re.findall(r"\w+", hint.dim_str)
            }
            choices.append([ss.example(hint, **used)])
    for arguments in itertools.product(*choices):
        try:
            ss.checked(function)(*arguments)
        except FAILURES:
            yield False
        else:
            yield True


def assert_is_of_type(value, claim, sizes, where):
    if (match := re.fullmatch(r"(\w+)\[([^|*]*)\]", claim)) is None or "..." in claim:
        return
    assert isinstance(value, torch.Tensor), where
    assert match[1] == "Tensor" or str(value.dtype).startswith(f"torch.{match[1]}"), where
    axes = re.split(r", (?![^(]*\))", match[2]) if match[2] else []
    assert len(axes) == value.ndim, where
    for axis, size in zip(axes, value.shape, strict=True):
        if axis != "?" and set(re.findall(r"[a-z_]+", axis)) <= {*sizes, "min", "max"}:
            assert evaluate(parse_expression(axis), sizes, {}) == size, where
