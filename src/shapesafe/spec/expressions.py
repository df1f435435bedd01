"""Symbolic axes such as `d+1` and `{self.width}`, parsed into a small tree and never `eval`ed."""

import ast
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from shapesafe.spec.errors import AnnotationError

MAX_DEPTH: Final = 32
_MAX_BITS = 62


@dataclass(frozen=True)
class Constant:
    value: int | float | str


@dataclass(frozen=True)
class AxisName:
    """A name outside braces: the size of that axis."""

    name: str


@dataclass(frozen=True)
class Argument:
    """A name inside braces: that argument of the call."""

    name: str


@dataclass(frozen=True)
class Attribute:
    owner: "Expression"
    name: str


@dataclass(frozen=True)
class Operation:
    """`name` is a key of OPERATIONS."""

    name: str
    operands: tuple["Expression", ...]


Expression: TypeAlias = Constant | AxisName | Argument | Attribute | Operation


def _power(base: Any, exponent: Any) -> Any:
    if (exponent > _MAX_BITS and abs(base) > 1) or (exponent > 1 and abs(base) > 2**_MAX_BITS):
        raise OverflowError("the power is too large to be a size")
    return base**exponent


def _multiply(left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        raise TypeError("text cannot be multiplied into a size")
    return left * right


OPERATIONS: Final[dict[str, Callable[..., Any]]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": _multiply,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
    "<<": lambda value, bits: value * _power(2, bits),
    ">>": operator.rshift,
    "neg": operator.neg,
    "item": operator.getitem,
    "tuple": lambda *items: items,
    "min": min,
    "max": max,
    "abs": abs,
    "int": int,
    "round": round,
    "len": len,
    "sum": sum,
    ".size": lambda tensor, axis: tensor.size(axis),
    ".dim": lambda tensor: tensor.dim(),
    ".numel": lambda tensor: tensor.numel(),
}
_FUNCTIONS = ("min", "max", "abs", "int", "round", "len", "sum")
_INFIX: dict[type[ast.operator], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
}


def parse_expression(text: str) -> Expression:
    """Parse one symbolic axis, or raise `AnnotationError`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise AnnotationError(
            f"axis {text!r} is not a name, a number or an expression. "
            "Spaces separate axes, so write an expression without them: 'd+1'."
        ) from None
    return _convert(tree.body, text, in_braces=False, depth=0)


def _convert(node: ast.expr, text: str, in_braces: bool, depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise AnnotationError(f"an axis is nested more than {MAX_DEPTH} deep. Simplify it.")

    def apply(name: str, *operands: ast.expr) -> Operation:
        return Operation(name, tuple(_convert(o, text, in_braces, depth + 1) for o in operands))

    match node:
        case ast.Constant(value=int() | float() as number):
            return Constant(number)
        case ast.Constant(value=str() as key) if in_braces:
            return Constant(key)
        case ast.Name(id=name):
            return Argument(name) if in_braces else AxisName(name)
        case ast.Set(elts=[inner]) if not in_braces:
            return _convert(inner, text, True, depth + 1)
        case ast.Attribute(value=owner, attr=name) if in_braces and not name.startswith("__"):
            return Attribute(_convert(owner, text, True, depth + 1), name)
        case ast.Subscript(value=owner, slice=key) if in_braces:
            return apply("item", owner, key)
        case ast.Tuple(elts=items) | ast.List(elts=items) if depth:
            return apply("tuple", *items)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _INFIX:
            return apply(_INFIX[type(op)], left, right)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return apply("neg", operand)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _convert(operand, text, in_braces, depth + 1)
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
            return apply(name, *args)
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=args, keywords=[]) if (
            in_braces and f".{name}" in OPERATIONS
        ):
            return apply(f".{name}", owner, *args)
    raise AnnotationError(
        f"axis {text!r} uses {ast.unparse(node)!r}, which an axis cannot hold. Use axis names, "
        f"numbers, arithmetic, {', '.join(_FUNCTIONS)}, and arguments in braces: '{{self.width}}'."
    )


def walk(expression: Expression) -> Iterator[Expression]:
    """Yield the expression and all its parts."""
    yield expression
    if isinstance(expression, Attribute):
        yield from walk(expression.owner)
    elif isinstance(expression, Operation):
        for operand in expression.operands:
            yield from walk(operand)


def axis_names(expression: Expression) -> list[str]:
    return list(dict.fromkeys(p.name for p in walk(expression) if isinstance(p, AxisName)))


def argument_names(expression: Expression) -> list[str]:
    return list(dict.fromkeys(p.name for p in walk(expression) if isinstance(p, Argument)))


def evaluate(expression: Expression, axes: Mapping[str, Any], arguments: Mapping[str, Any]) -> Any:
    """Compute the value. Every name must be in its mapping."""
    if isinstance(expression, Constant):
        return expression.value
    if isinstance(expression, AxisName):
        return axes[expression.name]
    if isinstance(expression, Argument):
        return arguments[expression.name]
    if isinstance(expression, Attribute):
        return getattr(evaluate(expression.owner, axes, arguments), expression.name)
    operands = [evaluate(operand, axes, arguments) for operand in expression.operands]
    return OPERATIONS[expression.name](*operands)
