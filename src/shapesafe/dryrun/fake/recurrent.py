"""LSTM, GRU and RNN as the one operator that cuDNN makes of them, whatever the length."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

import torch
from torch import Tensor

from shapesafe.dryrun.fake import autocast
from shapesafe.dryrun.fake.devices import is_accelerator, shown
from shapesafe.dryrun.fake.errors import MixedDevices, Refusal
from shapesafe.dryrun.fake.layout import dtype_name
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.torch_compat.dryrun import place_of

# Whether cuDNN takes bfloat16 depends on its version.
_CUDNN_DTYPES: Final = (torch.float16, torch.float32, torch.float64)


class _Plan(NamedTuple):
    shapes: Sequence[Sequence[int]]
    dtype: torch.dtype
    reserve: int = 0
    """The further elements that backward keeps."""
    is_cudnn: bool = False
    trains: bool = True


class _Connected(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, plan: _Plan, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.count, context.plan = len(inputs), plan
        context.save_for_backward(*inputs, inputs[0].new_empty(plan.reserve, dtype=plan.dtype))
        return tuple(inputs[0].new_empty(shape, dtype=plan.dtype) for shape in plan.shapes)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        plan, inputs = context.plan, context.saved_tensors[: context.count]
        if plan.is_cudnn and not plan.trains:
            raise Refusal(
                "needs train mode, as cuDNN keeps nothing for it in eval mode. Call .train() on "
                "the layer, or run it within torch.backends.cudnn.flags(enabled=False)",
                "grad",
            )
        # Made from `grads` and `inputs`, so that a second derivative finds a graph.
        link = grads[0].sum()
        if torch.is_grad_enabled():
            link = _Derivative.apply(plan.is_cudnn, link, *inputs)  # type: ignore[no-untyped-call]
        return None, *(torch.empty_like(x).add_(link) for x in inputs)


class _Derivative(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, is_cudnn: bool, *inputs: Tensor) -> Tensor:
        context.is_cudnn = is_cudnn
        context.save_for_backward(*inputs)
        return inputs[0].clone()

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if context.is_cudnn:
            raise Refusal(
                "needs a second derivative of a recurrent layer, which cuDNN lacks. Run the "
                "layer within torch.backends.cudnn.flags(enabled=False)",
                "grad",
            )
        return None, *(torch.empty_like(x).add_(grad) for x in context.saved_tensors)


def connected(
    inputs: Sequence[Tensor], shapes: Sequence[Sequence[int]], dtype: torch.dtype
) -> tuple[Tensor, ...]:
    """New tensors that depend on all `inputs`."""
    return _apply(_Plan(shapes, dtype), inputs)


def _apply(plan: _Plan, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(_Connected.apply(plan, *inputs))  # type: ignore[no-untyped-call]


def _layers(
    packed: bool, gates: int, machine: Machine, proceed: Callable[..., Any], *args: Any
) -> Any:
    if packed:
        data, _, state, weights, _, layers, _, trains, both_ways = args
    else:
        data, state, weights, _, layers, _, trains, both_ways, _ = args
    on_gpu = is_accelerator(place_of(data))
    if not on_gpu and not packed and torch.is_autocast_enabled("cpu"):
        return proceed(*args)
    states = list(state) if isinstance(state, list | tuple) else [state]
    tensors = [data, *states, *weights]
    if len(devices := {str(shown(place_of(tensor))) for tensor in tensors}) > 1:
        raise MixedDevices(devices, "input, state and weights")
    if on_gpu and autocast.is_enabled():
        tensors = autocast.cast(machine, tensors, torch.float16)  # also under bfloat16
    if len(dtypes := dict.fromkeys(dtype_name(tensor.dtype) for tensor in tensors)) > 1:
        names = " and ".join(dtypes)
        raise Refusal(f"needs its input, state and weights in one dtype, got {names}", "dtype")
    if data.size(-1) != weights[0].size(1):
        raise Refusal(f"expects {weights[0].size(1)} features, got {data.size(-1)}")

    is_cuda = shown(place_of(data)).type == "cuda"
    is_cudnn = is_cuda and torch.backends.cudnn.enabled and data.dtype in _CUDNN_DTYPES
    if is_cudnn and not all(state.is_contiguous() for state in tensors[1 : 1 + len(states)]):
        raise Refusal(
            "needs a contiguous initial state on cuda. Call .contiguous() on it", "layout"
        )

    width = states[0].size(-1) * (2 if both_ways else 1)
    shapes = [[*data.shape[:-1], width], *(state.shape for state in states)]
    reserve = data.shape[:-1].numel() * width * layers * (gates + 1)
    return _apply(_Plan(shapes, tensors[0].dtype, reserve, is_cudnn, trains), tensors)


LAYERS: Final[dict[str, Callable[..., Any]]] = {
    f"{name}.{form}": partial(_layers, form == "data", gates)
    for name, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items()
    for form in ("input", "data")
}
