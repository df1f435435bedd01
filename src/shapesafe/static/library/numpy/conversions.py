"""From NumPy's arrays and Python's lists to tensors, and back."""

from typing import Final

from shapesafe.spec.conditions import at_least
from shapesafe.spec.sizes import opaque
from shapesafe.static.library.numpy.arrays import as_array, new_array, require_numpy
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import NATIVES, TAKES_SPREAD, Native, native
from shapesafe.static.machine.operators import call_operator
from shapesafe.static.objects.definitions import Instance, array_type
from shapesafe.static.objects.heap import ListValue
from shapesafe.static.rules.arguments import parts_of
from shapesafe.static.rules.factories import LEGACY_TYPES
from shapesafe.static.rules.promotion import promote_types
from shapesafe.static.state.join import elements
from shapesafe.static.state.summaries import element_of
from shapesafe.static.values import UNKNOWN, Many, TensorValue, TorchSize, Value, shape_of

_MAX_NESTING: Final = 8


@native("torch.Tensor", "numpy")
def to_numpy(m: AbstractMachine, tensor: Value, *, force: Value = False) -> Value:
    if not isinstance(tensor, TensorValue):
        return UNKNOWN
    if force is False:
        require_numpy(m, tensor)
    return new_array(m, tensor, tensor.dtype)


@native("matplotlib.pyplot", "plot scatter imshow hist semilogy", spread=True)
@native(
    "sklearn.metrics",
    """accuracy_score f1_score precision_score recall_score roc_auc_score roc_curve r2_score
    confusion_matrix classification_report mean_squared_error mean_absolute_error""",
    spread=True,
)
def takes_arrays(m: AbstractMachine, /, *args: Value, **options: Value) -> Value:
    m.possible_raises += 1
    for value in args[:2]:
        as_array(m, value)
    return UNKNOWN


def _as_tensor(m: AbstractMachine, data: Value, depth: int = 0) -> Value:
    """Replace data that a rule cannot read with the tensor that torch would make of it."""
    if tensor := array_type(data):
        return tensor
    items = data.items if isinstance(data, ListValue) and data.kind == "list" else data
    if depth > _MAX_NESTING or not isinstance(items, tuple | Many) or type(items) is TorchSize:
        return data
    if _is_written_out(items, depth):
        return data
    parts = (
        [_as_tensor(m, item, depth + 1) for item in elements(items)]
        if isinstance(items, tuple)
        else [_as_tensor(m, element_of(items), depth + 1)]
    )
    if any(isinstance(one, TensorValue) for one in elements(items)):
        return data  # torch takes each for a number
    rows = [call_operator(m, "torch.tensor", (part,), {}) for part in parts]
    known = [row for row in rows if isinstance(row, TensorValue)]
    if len(known) < len(rows):
        return data
    count = len(items) if isinstance(items, tuple) else items.length or opaque()
    dtype = promote_types(*(row.dtype for row in known))
    # An empty list gives floats, but a script's lists of data are not empty.
    is_filled = m.log.is_script or m.path.decide(at_least(count, 1))
    shape = shape_of([count, *parts_of(known[0].shape)])
    return TensorValue(shape, dtype if is_filled else None, m.modes.default_device, False)


def _is_written_out(data: Value, depth: int) -> bool:
    """Whether the data has no array in it and no list of unknown length."""
    items = data.items if isinstance(data, ListValue) else data
    if isinstance(items, tuple) and depth <= _MAX_NESTING:
        return all(_is_written_out(item, depth + 1) for item in items)
    return not isinstance(items, Instance | Many)


def _converter(name: str) -> Native:
    def convert(m: AbstractMachine, /, *args: Value, **options: Value) -> Value:
        is_data = len(args) == 1 or name in ("tensor", "as_tensor")
        given = [*(_as_tensor(m, arg) for arg in args[:1]), *args[1:]] if is_data else args
        return call_operator(m, f"torch.{name}", given, options)

    return convert


for _name in ("from_numpy", "tensor", "as_tensor", "Tensor", *LEGACY_TYPES):
    NATIVES[f"torch.{_name}"] = _converter(_name)
    TAKES_SPREAD.add(NATIVES[f"torch.{_name}"])
