"""LSTM, GRU and RNN as the one operator that cuDNN makes of them, whatever the length."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake import autocast
from shapesafe.dryrun.fake.devices import is_accelerator, shown
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.layout import dtype_name
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.torch_compat.dryrun import place_of


class _Connected(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, shapes: Any, dtype: torch.dtype, reserve: int, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        context.count = len(inputs)
        context.save_for_backward(*inputs, inputs[0].new_empty(reserve, dtype=dtype))
        return tuple(inputs[0].new_empty(shape, dtype=dtype) for shape in shapes)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs = context.saved_tensors[: context.count]
        # Made from `grads`, so that a second derivative finds a graph.
        link = grads[0].sum()
        return None, None, None, *(torch.empty_like(x).add_(link) for x in inputs)


def connected(
    inputs: Sequence[Tensor], shapes: Sequence[Sequence[int]], dtype: torch.dtype, reserve: int = 0
) -> tuple[Tensor, ...]:
    """New tensors that depend on all `inputs`. Backward keeps `reserve` more elements."""
    return tuple(_Connected.apply(shapes, dtype, reserve, *inputs))  # type: ignore[no-untyped-call]


def _layers(
    packed: bool, gates: int, machine: Machine, proceed: Callable[..., Any], *args: Any
) -> Any:
    if packed:
        data, _, state, weights, _, layers, _, _, both_ways = args
    else:
        data, state, weights, _, layers, _, _, both_ways, _ = args
    on_gpu = is_accelerator(place_of(data))
    if not on_gpu and not packed and torch.is_autocast_enabled("cpu"):
        return proceed(*args)
    states = list(state) if isinstance(state, list | tuple) else [state]
    tensors = [data, *states, *weights]
    if len(devices := {str(shown(place_of(tensor))) for tensor in tensors}) > 1:
        names = " and ".join(sorted(devices, reverse=True))
        raise Refusal(f"needs its input, state and weights on one device, got {names}", "device")
    if on_gpu and autocast.is_enabled():
        tensors = autocast.cast(machine, tensors, torch.float16)  # also under bfloat16
    if len(dtypes := dict.fromkeys(dtype_name(tensor.dtype) for tensor in tensors)) > 1:
        names = " and ".join(dtypes)
        raise Refusal(f"needs its input, state and weights in one dtype, got {names}", "dtype")
    if data.size(-1) != weights[0].size(1):
        raise Refusal(f"expects {weights[0].size(1)} features, got {data.size(-1)}")

    width = states[0].size(-1) * (2 if both_ways else 1)
    shapes = [[*data.shape[:-1], width], *(state.shape for state in states)]
    reserve = data.shape[:-1].numel() * width * layers * (gates + 1)
    return connected(tensors, shapes, tensors[0].dtype, reserve)


LAYERS: Final[dict[str, Callable[..., Any]]] = {
    f"{name}.{form}": partial(_layers, form == "data", gates)
    for name, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items()
    for form in ("input", "data")
}
