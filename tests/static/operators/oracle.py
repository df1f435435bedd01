"""Runs cases on real torch, has the checker analyse the same text, and compares the two."""

import ast
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass

import einops
import torch

from shapesafe.spec.expressions import evaluate, parse_expression
from shapesafe.static.analysis import Analyzer
from shapesafe.static.project.settings import ProjectSettings
from shapesafe.static.project.sources import read_source

HEADER = """\
from typing import reveal_type
import einops, torch
from torch import Tensor, nn
from torch.nn import functional as F
import shapesafe as ss
from shapesafe import Bool, Float, Int
"""
_CLASSES = {"uint8": "UInt8", "bfloat16": "BFloat16"}


def findings_of(source, folder):
    path = folder / "program.py"
    path.write_text(source)
    return (
        Analyzer(ProjectSettings(root=folder), frozenset([path])).check(read_source(path)).findings
    )


def literal_axes(shape):
    return " ".join(map(str, shape))


def named_axes(shape):
    """Equal sizes get one name, from which the size can be read back."""
    return " ".join(f"n{size}" if size > 1 else str(size) for size in shape)


def open_front(shape):
    return f"*front_{'_'.join(map(str, shape[:1]))} {named_axes(shape[1:])}"


def open_back(shape):
    return f"{named_axes(shape[:-1])} *back_{'_'.join(map(str, shape[-1:]))}"


def _make(operand, grad):
    """Values on which nearly every operator works: matrices are positive definite, indices 0."""
    dtype, shape = getattr(torch, operand.dtype), operand.shape
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.full(shape, dtype in (torch.bool, torch.int32), dtype=dtype)
    tensor = torch.full(shape, 0.25)
    if len(shape) > 1:
        tensor = tensor + 0.5 * torch.eye(*shape[-2:])
    return tensor.to(dtype).requires_grad_(grad).clone()


def run(case, grad=False):
    """The result on real torch, or the exception."""
    scope = {f"t{n}": _make(operand, grad) for n, operand in enumerate(case.operands)}
    scope |= {"torch": torch, "einops": einops}
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(case.statement, scope)
    except Exception as error:
        return error
    return scope["r"]


def _leaves(text, value):
    """Expressions for the tensors in a result. Sizes and dtypes are made into tensors."""
    if isinstance(value, torch.Tensor):
        yield text, value
    elif isinstance(value, torch.Size) or type(value) is int:
        yield f"torch.zeros({text})", torch.zeros(value)
    elif isinstance(value, torch.dtype):
        yield f"torch.zeros(1, dtype={text})", torch.zeros(1, dtype=value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{text}[{key!r}]", item)
    elif isinstance(value, tuple | list):
        fields = getattr(value, "__match_args__", None)
        for n, item in enumerate(value):
            yield from _leaves(f"{text}.{fields[n]}" if fields else f"{text}[{n}]", item)
        if not fields and value:
            yield f"torch.zeros(len({text}))", torch.zeros(len(value))


@dataclass
class Comparison:
    wrong: list[str]
    """False errors, and claims that torch contradicts."""
    vague: list[str]
    """Missed errors, and results that are not fully known, in cases that are `exact`."""
    counts: Counter


def compare(cases, folder, axes=literal_axes, grad=False):
    lines, plans = HEADER.splitlines(), []
    for number, case in enumerate(cases):
        outcome = run(case, grad)
        leaves = list(_leaves("r", outcome))
        lines.append(f"def case_{number}({_parameters(case, axes, grad)}) -> None:")
        plans.append((case, outcome, len(lines) + 1, [tensor for _, tensor in leaves]))
        lines.append(f"    {case.statement}")
        for n, (text, tensor) in enumerate(leaves):
            flag = "ss.Grad" if tensor.requires_grad else "ss.NoGrad"
            claim = f"; y{n}: ss.Shaped[Tensor, '...', {flag}] = {text}" if grad else ""
            lines.append(f"    reveal_type({text}){claim}")
    errors, revealed = defaultdict(list), {}
    for finding in findings_of("\n".join(lines), folder):
        if finding.severity == "error":
            errors[finding.line].append(finding.message)
        elif finding.revealed:
            revealed[finding.line] = finding.revealed

    result = Comparison([], [], Counter())
    for case, outcome, line, tensors in plans:
        label = f"{case.statement}  with {[(o.dtype, *o.shape) for o in case.operands]}"
        if isinstance(outcome, Exception):
            verdicts = [("caught" if errors[line] else "missed", str(outcome)[:120])]
        else:
            reported = (errors[n] for n in range(line, line + len(tensors) + 1))
            verdicts = [("wrong", message) for messages in reported for message in messages]
            verdicts += [_judge(revealed.get(line + n), t) for n, t in enumerate(tensors, 1)]
        for verdict, evidence in verdicts:
            result.counts[verdict] += 1
            if verdict == "wrong":
                result.wrong.append(f"{label}: {evidence}")
            elif verdict in ("missed", "unknown") and case.exact:
                result.vague.append(f"{label}: {evidence}")
    return result


def _parameters(case, axes, grad):
    def annotation(operand):
        dtype = _CLASSES.get(operand.dtype, operand.dtype.capitalize())
        flag = (
            "Grad"
            if grad and ("float" in operand.dtype or "complex" in operand.dtype)
            else "NoGrad"
        )
        return f"ss.{dtype}[Tensor, {axes(operand.shape)!r}, ss.CPU, ss.{flag}]"

    return ", ".join(f"t{n}: {annotation(operand)}" for n, operand in enumerate(case.operands))


def _judge(revealed, tensor):
    if revealed is None:
        return "unknown", "no tensor"
    shape, dtype = tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
    sizes = None if revealed.shape is None else tuple(map(_value, revealed.shape))
    evidence = f"{revealed.dtype}{revealed.shape}, but torch gives {dtype}{shape}"
    fits = sizes is None or (
        len(sizes) == len(shape) and all(s in (None, n) for s, n in zip(sizes, shape, strict=True))
    )
    if not fits or revealed.dtype not in (None, dtype) or revealed.device not in (None, "cpu"):
        return "wrong", evidence
    return "right" if (sizes, revealed.dtype) == (shape, dtype) else "unknown", evidence


def _value(size):
    if not isinstance(size, str):
        return size
    names = (node.id for node in ast.walk(ast.parse(size)) if isinstance(node, ast.Name))
    axes = {name: int(name[1:]) for name in names if name[1:].isdigit()}
    return evaluate(parse_expression(size), axes, {})
