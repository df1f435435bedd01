"""`torch.nn.init`. Each function fills its tensor and returns it."""

from shapesafe.static.rules.arguments import read_tensor, shape_text
from shapesafe.static.rules.call import OperatorCall, rule
from shapesafe.static.rules.nn.operands import expect_rank
from shapesafe.static.values import SOME_FLOAT, Value


def _names(names: str) -> list[str]:
    return [f"torch.nn.init.{name}" for name in names.split()]


@rule(*_names("uniform_ normal_ trunc_normal_ constant_ ones_ zeros_"))
def fill(call: OperatorCall, tensor: Value, *options: Value, **more: Value) -> Value:
    return tensor


@rule(*_names("xavier_uniform_ xavier_normal_ kaiming_uniform_ kaiming_normal_ orthogonal_"))
def fill_by_fan(call: OperatorCall, tensor: Value, *options: Value, **more: Value) -> Value:
    weight = read_tensor(tensor)
    if weight.rank in (0, 1) and weight.size(0) != 0:
        call.fail(
            "shape",
            f"{call.subject} needs a tensor with at least 2 axes, "
            f"got {shape_text(call, weight.shape)}; leave out biases and the weights of norms",
        )
    return tensor


@rule(*_names("eye_ sparse_ dirac_"))
def fill_by_place(call: OperatorCall, tensor: Value, *options: Value, **more: Value) -> Value:
    ranks = (3, 4, 5) if call.name.endswith("dirac_") else (2,)
    expect_rank(call, read_tensor(tensor), ranks, "a tensor")
    return tensor


@rule(*_names("calculate_gain"))
def calculate_gain(call: OperatorCall, nonlinearity: Value, param: Value = None) -> Value:
    return SOME_FLOAT


@rule(*_names("_calculate_fan_in_and_fan_out"))
def fans(call: OperatorCall, tensor: Value) -> Value:
    return call.unknown_size(), call.unknown_size()
