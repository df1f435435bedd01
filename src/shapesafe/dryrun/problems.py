"""What a run found, before it is worded as a `Finding`."""

import ast
import linecache
from dataclasses import dataclass, replace

from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.sites import Site
from shapesafe.spec.findings import Code

_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@"}


@dataclass(frozen=True)
class Exhibit:
    """A tensor that a message shows."""

    label: str
    spec: Spec
    origin: Site | None = None
    is_weight: bool = False


@dataclass(frozen=True, eq=False)
class Problem:
    site: Site | None
    code: Code
    text: str
    module: str = ""
    exhibits: tuple[Exhibit, ...] = ()
    notes: tuple[str, ...] = ()


def undecided(problem: Problem, reason: str) -> Problem:
    """Return it as inconclusive."""
    text = f"cannot tell if this fails for real, as {reason}. In the dry run: {problem.text}"
    return replace(problem, code="inconclusive", text=text)


def expression_at(site: Site | None) -> str | None:
    """What the user wrote there: a callee, an operator's sign, or else a short expression."""
    if site is None or (span := site.span).start is None or span.end_line is None:
        return None
    lines = [line.encode() for line in linecache.getlines(site.file)[span.line - 1 : span.end_line]]
    if not lines:
        return None
    lines[-1] = lines[-1][: span.end]
    lines[0] = lines[0][span.start :]
    text = b"".join(lines).decode(errors="ignore")
    try:
        node = ast.parse(f"({text})", mode="eval").body
    except SyntaxError:  # a statement, or the last call of a chain
        return f"`{text}`" if len(lines) == 1 and len(text) <= 40 else None
    if isinstance(node, ast.BinOp) and type(node.op) in _SIGNS:
        return f"`{_SIGNS[type(node.op)]}`"
    if not isinstance(node, ast.Call):
        return f"`{text}`" if len(text := ast.unparse(node)) <= 40 else None
    callee = ast.unparse(node.func)
    if callee.replace(".", "").isidentifier():
        return callee
    return f"`.{node.func.attr}`" if isinstance(node.func, ast.Attribute) else None
