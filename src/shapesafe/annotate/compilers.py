"""TorchScript reads annotations itself, and refuses jaxtyping's. So do Numba's and Triton's jit."""

import ast
from collections.abc import Iterable

from shapesafe.static.project.index import Index

_SCRIPTING = ("torch.jit.script", "torch.jit.ScriptModule", ".to_torchscript")


def scripting_line(index: Index) -> int | None:
    """A line that compiles a whole model, of whose functions the text does not tell."""
    nodes = list(ast.walk(index.source.tree))
    used = [node.func for node in nodes if isinstance(node, ast.Call)]
    used += [base for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    return next((n.lineno for n in used if index.dotted_name(n).endswith(_SCRIPTING)), None)


def compiled_names(indexes: Iterable[Index]) -> set[str]:
    """The functions that a decorator compiles, and those that they call."""
    calls: dict[str, set[str]] = {}
    waiting = []
    for index in indexes:
        for node in ast.walk(index.source.tree):
            if isinstance(node, ast.FunctionDef):
                calls.setdefault(node.name, set()).update(map(index.callee_name, ast.walk(node)))
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and _is_compiled(node, index):
                waiting += [part.name for part in ast.walk(node) if type(part) is ast.FunctionDef]
    found = set()
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += calls.get(name, ())
    return found


def _is_compiled(node: ast.FunctionDef | ast.ClassDef, index: Index) -> bool:
    callees = (one.func if isinstance(one, ast.Call) else one for one in node.decorator_list)
    return any({"jit", "njit"} & set(index.dotted_name(one).split(".")) for one in callees)
