"""Reports a fault in shapesafe itself at the user's line that set it off."""

import ast
from pathlib import Path
from types import TracebackType

from shapesafe.spec.findings import Finding
from shapesafe.static.project.sources import SourceFile


def describe_fault(error: Exception, source: SourceFile) -> Finding:
    """An error at the innermost code of `source` that was being analysed."""
    own_nodes = set(ast.walk(source.tree))
    culprit: ast.expr | ast.stmt = ast.Pass(lineno=1, col_offset=0)
    origin = ""
    trace: TracebackType | None = error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        origin = f"{Path(code.co_filename).name}:{trace.tb_lineno}"
        for name in code.co_varnames[: code.co_argcount]:
            value = trace.tb_frame.f_locals.get(name)
            if isinstance(value, ast.expr | ast.stmt) and value in own_nodes:
                culprit = value
        trace = trace.tb_next
    message = f"internal error in shapesafe ({origin}): {type(error).__name__}: {error}"
    advice = "This file was not checked. Please report it; meanwhile `exclude` can leave it out."
    return source.finding(culprit, "error", "inconclusive", message, [advice])
