"""A generated program, and what happens when real torch runs it."""

import itertools
import sys
import traceback
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import torch

FAULT = "  # planted"
HEADER = """\
import contextlib
import copy
import json
import types
from typing import reveal_type

import torch
from einops import rearrange, reduce
from torch import Tensor, nn
from torch.nn import functional as F

from shapesafe import Dim, Float, Int64"""
_FILE = "<program>"


@dataclass(frozen=True)
class Family:
    """The shapes of a model's two inputs."""

    x: str
    ids: str
    trials: tuple[dict, ...]
    """The sizes at which statements are tried while the program is written."""

    @property
    def axes(self):
        return list(self.trials[0])


FAMILIES = (
    Family(
        "batch seq d",
        "batch seq",
        ({"batch": 3, "seq": 4, "d": 12}, {"batch": 2, "seq": 7, "d": 8}),
    ),
    Family(
        "batch seq 6",
        "batch",
        ({"batch": 2, "seq": 6, "d": 4}, {"batch": 5, "seq": 3, "d": 10}),
    ),
    Family(
        "batch 3 height width",
        "batch",
        (
            {"batch": 2, "height": 8, "width": 12, "d": 4},
            {"batch": 3, "height": 7, "width": 9, "d": 5},
        ),
    ),
    Family(
        "*lead d",
        "*lead",
        ({"*lead": (3, 4), "d": 8}, {"*lead": (2, 3, 5), "d": 12}),
    ),
)


def make_inputs(family, sizes):
    def shape(text):
        parts = (sizes[word] if word in sizes else int(word) for word in text.split())
        return [n for part in parts for n in (part if isinstance(part, tuple) else [part])]

    return {"x": torch.randn(shape(family.x)), "ids": torch.randint(7, shape(family.ids))}


@dataclass(frozen=True)
class Run:
    sizes: dict
    mode: tuple[bool, bool]
    """The model's `training`, and the argument `flag`."""
    seen: list[tuple[int, tuple[int, ...], str]]
    """The line, shape and dtype of each `reveal_type`."""
    visited: Counter[int]
    """How often each line was begun."""
    failed_at: tuple[int, ...]
    """The lines of the traceback, the innermost last; empty if the run went through."""
    error: Exception | None
    result: object = None


@dataclass(frozen=True)
class Program:
    seed: int
    family: Family
    text: str

    @cached_property
    def _namespace(self):
        namespace = {}
        exec(compile(self.text, _FILE, "exec"), namespace)
        return namespace

    @cached_property
    def modes(self):
        """Only those that the program can tell apart."""
        trainings = (True, False) if "training" in self.text else (False,)
        flags = (True, False) if self.text.count("flag") > 1 else (False,)
        return list(itertools.product(trainings, flags))

    @property
    def planted(self):
        return [n for n, line in enumerate(self.text.splitlines(), 1) if FAULT in line]

    def run(self, sizes, mode):
        seen, visited = [], Counter()

        def record(tensor):
            dtype = str(tensor.dtype).removeprefix("torch.")
            seen.append((sys._getframe(1).f_lineno, tuple(tensor.shape), dtype))

        def trace(frame, event, argument):
            if frame.f_code.co_filename != _FILE:
                return None
            visited[frame.f_lineno] += event == "line"
            return trace

        self._namespace["reveal_type"] = record
        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            model = self._namespace["Model"](sizes["d"]).train(mode[0])
            result = model(**make_inputs(self.family, sizes), flag=mode[1])
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = tuple(line for frame, line in frames if frame.f_code.co_filename == _FILE)
            return Run(sizes, mode, seen, visited, lines, error)
        finally:
            sys.settrace(outer)
        return Run(sizes, mode, seen, visited, (), None, result)
