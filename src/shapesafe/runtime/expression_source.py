"""Spell a parsed symbolic axis as Python, for `codegen`."""

from collections.abc import Callable, Mapping

from shapesafe.spec.expressions import (
    OPERATIONS,
    Argument,
    Attribute,
    AxisName,
    Constant,
    Expression,
)

_INFIX = ("+", "-", "/", "//", "%")


def expression_source(
    expression: Expression, axes: Mapping[str, str], name_of: Callable[[object], str]
) -> str:
    """`axes` gives each axis's variable, and `name_of` a name for any object."""
    if isinstance(expression, Constant):
        value = expression.value
        return f"({value})" if type(value) is int else name_of(value)
    if isinstance(expression, AxisName):
        return axes[expression.name]
    if isinstance(expression, Argument):
        return expression.name
    if isinstance(expression, Attribute):
        return f"{expression_source(expression.owner, axes, name_of)}.{expression.name}"
    operands = [expression_source(operand, axes, name_of) for operand in expression.operands]
    if expression.name in _INFIX:
        return f"({operands[0]} {expression.name} {operands[1]})"
    return f"{name_of(OPERATIONS[expression.name])}({', '.join(operands)})"
