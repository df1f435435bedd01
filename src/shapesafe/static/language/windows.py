"""`data[i : i + n]` at an unknown `i`, which a script is taken to have `n` rows for."""

import ast

from shapesafe.spec.conditions import less
from shapesafe.spec.sizes import is_opaque
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import array_type
from shapesafe.static.values import INT64, TensorValue, Value, is_size


def whole_window(m: AbstractMachine, node: ast.expr, container: Value, key: slice) -> Value:
    """Return an index that picks `n` rows if the slice is such a window, or else the slice."""
    tensor = array_type(container) or container
    if not isinstance(tensor, TensorValue) or key.step is not None or key.start is None:
        return key
    if is_size(key.start) and not is_opaque(key.start):
        return key
    if is_size(key.start) and is_size(key.stop):
        length: Value = key.stop - key.start
    else:  # the start may be a tensor, whose value we do not have
        length = _difference(m, node)
    rows = tensor.size(0)
    if type(length) is not int or length < 1:
        return key
    is_too_short = rows is not None and m.path.decide(less(rows, length))
    if is_too_short or not m.scenario.assume(f"a whole window of {length}"):
        return key
    return TensorValue((length,), INT64, requires_grad=False)


def _difference(m: AbstractMachine, node: ast.expr) -> int | None:
    """The slice's end less its start, if the terms that do not cancel out are known ints."""
    if not (isinstance(node, ast.Slice) and node.lower and node.upper):
        return None
    counts: dict[str, tuple[ast.expr, int]] = {}
    for term, sign in (*_terms(node.upper, 1), *_terms(node.lower, -1)):
        if not _is_plain(term):
            return None
        text = ast.dump(term)
        counts[text] = term, counts.get(text, (term, 0))[1] + sign
    total = 0
    for term, count in counts.values():
        if type(value := m.evaluate(term) if count else 0) is not int:
            return None
        total += count * value
    return total


def _terms(node: ast.expr, sign: int) -> list[tuple[ast.expr, int]]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        right = sign if isinstance(node.op, ast.Add) else -sign
        return [*_terms(node.left, sign), *_terms(node.right, right)]
    return [(node, sign)]


def _is_plain(node: ast.expr) -> bool:
    """Whether it can be evaluated a second time with no effect."""
    if isinstance(node, ast.Attribute):
        return _is_plain(node.value)
    return isinstance(node, ast.Name | ast.Constant)
