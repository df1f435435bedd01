"""The `broadcast` warning: `[n] - [n, 1]` pairs every element with every other, into a loss.

Nothing fails, so the warning needs three signs together: those two shapes, a column that nobody
made on purpose (with `unsqueeze`, `None` or `view`), and a square that is then reduced to one
number without meeting a true matrix.
"""

from dataclasses import dataclass, replace

from shapesafe.spec.conditions import equal, unequal
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.arguments import MADE_A_COLUMN
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.values import TensorValue, Value


@dataclass(frozen=True)
class _OuterBroadcast:
    operator: str
    length: Size


def with_remarks(result: TensorValue, *operands: Value) -> TensorValue:
    """An elementwise result, with what is still true of the remarks on its operands."""
    alike = [t.remark for t in operands if isinstance(t, TensorValue) and t.shape == result.shape]
    if MADE_A_COLUMN in alike:
        return replace(result, remark=MADE_A_COLUMN)
    return replace(result, remark=alike[0]) if alike and all(alike) else result


def note_outer_broadcast(
    call: OperatorCall, result: TensorValue, one: Value, other: Value
) -> TensorValue:
    """Mark a sum, a difference or a product of `[n]` and `[n, 1]`."""
    if isinstance(one, TensorValue) and isinstance(other, TensorValue) and result.rank == 2:
        for row, column in ((one, other), (other, one)):
            match row.sizes, column.sizes:
                case (length,), (height, 1) if column.remark is None:
                    if call.decide(equal(length, height)):
                        return replace(result, remark=_OuterBroadcast(call.subject, length))
    return result


def warn_if_outer_broadcast(call: OperatorCall, operand: TensorValue, result: TensorValue) -> None:
    """Warn if a sum or a mean reduces a marked tensor to one number."""
    if isinstance(outer := operand.remark, _OuterBroadcast) and result.rank == 0:
        n = call.facts.simplify(outer.length)
        call.warn(
            "broadcast",
            f"{outer.operator} stretched [{n}] and [{n}, 1] to [{n}, {n}], so this loss pairs "
            "every element with every other; drop the last axis with `.squeeze(-1)`",
            unequal(n, 1),
        )
