"""Reads cases/*.txt, the calls on which the checker is compared with torch.

A heading lists operators, and may go on over lines that start with `+`. Each indented line below
it holds arguments, which are given to every form of each operator that the checker knows: the
function, the method, the in-place method and Python's operator. `torch.where` or `Tensor.where`
names one form. `f(2, 3)` is a float32 tensor of that shape; `i`, `b` and `c` are int64, bool and
complex64, and `p` holds pivots. No result is written down, for torch gives it. The checker must
know it fully, or report the error, unless the line starts with `?`.
"""

import ast
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch

from shapesafe.static.rules import all_rules
from shapesafe.static.stubs.finder import BUILT_IN

FILES = sorted(Path(__file__).with_name("cases").glob("*.txt"))
_DTYPES = {"f": "float32", "i": "int64", "b": "bool", "c": "complex64", "p": "int32"}
_ATTRIBUTES = {"T", "H", "mT", "mH", "real", "imag", "data"}
_BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
    "matmul": "@",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_SYNTAX = {
    **{f"__{name}__": f"r = ({{0}}) {sign} ({{1}})" for name, sign in _BINARY.items()},
    **{f"__r{name}__": f"r = ({{1}}) {sign} ({{0}})" for name, sign in _BINARY.items()},
    **{f"__i{name}__": f"r = {{0}}; r {sign}= {{1}}" for name, sign in _BINARY.items()},
    "__neg__": "r = -{0}",
    "__pos__": "r = +{0}",
    "__invert__": "r = ~{0}",
    "__abs__": "r = abs({0})",
    "__getitem__": "r = {0}[{1}]",
    "__setitem__": "r = {0}; r[{1}] = {2}",
}

# What the checker knows and the installed torch lacks.
_LACKING = ["cholesky", "qr"] if torch.__version__ >= "2.14" else []
_LACKING += [] if hasattr(torch, "hash_tensor") else ["hash_tensor"]
REMOVED = {f"torch{owner}.{name}" for owner in ("", ".Tensor") for name in _LACKING}


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Case:
    name: str
    statement: str
    """Assigns to `r`, from the tensors `t0`, `t1` and so on."""
    operands: tuple[Operand, ...]
    exact: bool

    def with_operand(self, position, **changes):
        operands = list(self.operands)
        operands[position] = replace(operands[position], **changes)
        return replace(self, operands=tuple(operands))


@cache
def known_names():
    """Every operator outside torch.nn that has a rule or a stub."""
    names = {name for name, rule in all_rules().items() if ".rules.nn" not in rule.__module__}
    for file, owner in {"__init__": "torch", "linalg": "torch.linalg"}.items():
        tree = ast.parse((BUILT_IN / "torch" / f"{file}.pyi").read_text())
        names |= {f"{owner}.{node.name}" for node in tree.body if isinstance(node, ast.FunctionDef)}
    (methods,) = ast.parse((BUILT_IN / "torch" / "_tensor.pyi").read_text()).body
    return names | {f"torch.Tensor.{alias.name}" for alias in methods.names}


@cache
def read_cases(path):
    cases, words = [], []
    for line in path.read_text().splitlines():
        if not line.startswith(" "):
            words = [*words, *line.split()[1:]] if line.startswith("+") else line.split()
            continue
        arguments = line.strip().removeprefix("?")
        for name in (name for word in words for name in _forms(word)):
            cases.append(_case(name, arguments, exact=arguments == line.strip()))
    return [case for case in cases if case.name not in REMOVED]


def _forms(word):
    if word.startswith(("torch.", "einops.")):
        names = [word]
    elif word.startswith("Tensor."):
        names = [f"torch.{word}", f"torch.{word}_"]
    else:
        in_place = f"__i{word[2:]}" if word.startswith("__") else f"{word}_"
        names = [f"torch{owner}.{n}" for n in (word, in_place) for owner in ("", ".Tensor")]
    forms = [name for name in names if name in known_names()]
    assert forms, f"the checker does not know {word}"
    return forms


def _case(name, arguments, exact):
    operands = []

    class Extract(ast.NodeTransformer):
        def visit_Call(self, node):
            if getattr(node.func, "id", None) not in _DTYPES:
                return self.generic_visit(node)
            operands.append(Operand(_DTYPES[node.func.id], tuple(map(ast.literal_eval, node.args))))
            return ast.Name(f"t{len(operands) - 1}")

    call = Extract().visit(ast.parse(f"call({arguments})", mode="eval").body)
    texts = [ast.unparse(node) for node in (*call.args, *call.keywords)]
    method = name.removeprefix("torch.Tensor.")
    if method == name:
        statement = f"r = {name}({', '.join(texts)})"
    elif method in _SYNTAX:
        statement = _SYNTAX[method].format(*texts)
    else:
        brackets = "" if method in _ATTRIBUTES else f"({', '.join(texts[1:])})"
        statement = f"r = {texts[0]}.{method}{brackets}"
    return Case(name, statement, tuple(operands), exact)
