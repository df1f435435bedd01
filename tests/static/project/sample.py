"""Small projects on disk, for the tests of everything around the interpreter."""

import json

from shapesafe.cli import main

HEADER = """\
import torch
from jaxtyping import Float
from torch import Tensor
"""
CORRECT = f"""{HEADER}
def project(x: Float[Tensor, "batch 8"]) -> Tensor:
    return x @ x.new_ones(8, 2)
"""
BROKEN = CORRECT.replace("ones(8, 2)", "ones(9, 2)")
BROKEN_LINE = 6
# Works only when rows == columns.
RISKY = f"""{HEADER}
def add(x: Float[Tensor, "rows"], y: Float[Tensor, "columns"]) -> Tensor:
    return x @ y
"""
# Right or wrong depending on the body of `widths.width`.
IMPORTER = f"""{HEADER}from widths import width

def project(x: Float[Tensor, "batch 8"]) -> Tensor:
    return x @ x.new_ones(width(), 2)
"""
IMPORTER_LINE = 7
# Fails in the library, and only because of what the caller passes.
LIBRARY = f"""{HEADER}
def project(x: Tensor) -> Tensor:
    return x @ x.new_ones(8, 2)
"""
CALLER = f"""{HEADER}from library import project

def run(x: Float[Tensor, "batch 9"]) -> Tensor:
    return project(x)
"""


def widths(width):
    return f"def width() -> int:\n    return {width}\n"


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def notebook(*cells, **metadata):
    """A cell is its code, or a (type, text) pair."""
    pairs = [("code", cell) if isinstance(cell, str) else cell for cell in cells]
    rows = [{"cell_type": kind, "source": text.splitlines(keepends=True)} for kind, text in pairs]
    return json.dumps({"cells": rows, "metadata": metadata, "nbformat": 4}, indent=1)


class Project:
    """The current folder, and the command line run in it."""

    def __init__(self, folder, capsys):
        self.folder = folder
        self._capsys = capsys

    def write(self, files):
        write(self.folder, files)

    def run(self, *arguments):
        status = main(arguments)
        return status, *self._capsys.readouterr()

    def findings(self, *arguments):
        _, out, err = self.run("check", "--output", "json", *arguments)
        assert not err
        return [json.loads(line) for line in out.splitlines()]

    def places(self, *arguments):
        return [(row["file"], row["line"]) for row in self.findings(*arguments)]
