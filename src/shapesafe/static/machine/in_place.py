"""What an operator does to its tensors themselves: changing one, or saving one for backward."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.memory_order import is_contiguous
from shapesafe.static.machine.requirements import CallSite
from shapesafe.static.objects.callables import Keywords
from shapesafe.static.project.effects import FORM_CHANGERS
from shapesafe.static.state.aliases import change_tensor
from shapesafe.static.state.frames import Frame
from shapesafe.static.values import OpenShape, TensorValue, Value

_SAVES_RESULT: Final = frozenset(
    {"relu", "relu_", "sigmoid", "sigmoid_", "tanh", "tanh_", "exp", "exp_", "sqrt", "softmax"}
    | {"log_softmax", "rsqrt"}
)
_SAVES_INPUT: Final = frozenset({"gelu", "silu", "layer_norm", "norm", "vector_norm", "std", "var"})
_SAVES_INPUT_FOR_WEIGHT: Final = frozenset({"linear", "conv1d", "conv2d", "conv3d", "layer_norm"})
_AUGMENTED: Final = frozenset(
    f"__i{name}__"
    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
)
_KEEPS_DATA: Final = frozenset({"requires_grad_", "detach_", "share_memory_"})
_MAY_SHARE_MEMORY: Final = frozenset(
    {"__getitem__", "view", "view_as", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
    | {"transpose", "permute", "t", "T", "mT", "narrow", "select", "diagonal", "contiguous", "to"}
)
_MAY_RETURN_INPUT: Final = frozenset(
    {"to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "short", "byte"}
    | {"char", "bool", "cpu", "cuda", "contiguous", "as_tensor", "asarray", "flatten", "dropout"}
    | {"atleast_1d", "atleast_2d", "atleast_3d", "resolve_conj", "conj", "real", "positive"}
)
_INPLACE_POSITION: Final = {"relu": 1, "relu6": 1, "silu": 1, "leaky_relu": 2, "dropout": 3}


def after_operator(
    m: AbstractMachine, name: str, args: Sequence[Value], kwargs: Keywords, result: Value
) -> Value:
    """The operator's result, which is the first argument itself if it works in place."""
    short = name.rpartition(".")[2]
    first = args[0] if args else None
    if not isinstance(first, TensorValue):
        return result
    if _is_in_place(name, short, args, kwargs):
        if short not in _KEEPS_DATA:
            _check_write(m, name, first)
        if not isinstance(result, TensorValue):
            shape = OpenShape.unknown() if short in FORM_CHANGERS else first.shape
            result = replace(first, shape=shape, requires_grad=first.requires_grad or None)
        elif result is first and (short in _SAVES_RESULT or first.counts_to is not None):
            result = replace(first)
        result = change_tensor(m, first, result)
        if first.base and result.requires_grad is not False and short not in _KEEPS_DATA:
            _attach_bases(m, first)
    elif result is first:
        result = replace(first)
    elif _saves_input(m, short, first, args):
        m.log.saved[first] = short, m.path
    if isinstance(result, TensorValue):
        if short in _MAY_RETURN_INPUT and _may_have_one_dtype(first, result):
            result.may_be(first)
        if result.requires_grad and short in _SAVES_RESULT:
            result.saved_by = short.rstrip("_")
        elif first.requires_grad is False and short in _MAY_SHARE_MEMORY:
            result.base = first
    return result


def _attach_bases(m: AbstractMachine, view: TensorValue) -> None:
    """`table[i][j] = loss` brings `table` into the graph."""
    while isinstance(base := m.settle(view.base), TensorValue) and base.requires_grad is False:
        view = m.replace_tensor(base, replace(base, requires_grad=None))


def _saves_input(
    m: AbstractMachine, short: str, tensor: TensorValue, args: Sequence[Value]
) -> bool:
    if short in _SAVES_INPUT_FOR_WEIGHT:
        needs_it = any(isinstance(arg, TensorValue) and arg.requires_grad for arg in args[1:3])
    else:
        needs_it = short in _SAVES_INPUT and bool(tensor.requires_grad)
    # Under autocast, or for a linear layer on permuted axes, what is kept is a copy.
    may_be_permuted = tensor.rank != 2 and not is_contiguous(tensor)
    is_copied = m.modes.autocast is not None or (short == "linear" and may_be_permuted)
    return needs_it and bool(m.modes.grad_enabled) and not is_copied


def _is_in_place(name: str, short: str, args: Sequence[Value], kwargs: Keywords) -> bool:
    if short.endswith("_"):
        return not short.endswith("__") or short in _AUGMENTED or short == "__setitem__"
    if short not in _INPLACE_POSITION or ".functional." not in name:
        return False
    position = _INPLACE_POSITION[short]
    if kwargs.get("inplace", args[position] if len(args) > position else False) is not True:
        return False
    if short != "dropout":
        return True
    options = {"p": 0.5, "training": True} | dict(zip(("p", "training"), args[1:], strict=False))
    options |= kwargs
    return options["training"] is not False and isinstance(options["p"], float) and options["p"] > 0


def _check_write(m: AbstractMachine, name: str, tensor: TensorValue) -> None:
    if not (m.modes.grad_enabled and _forward_frame(m.frame)):
        return
    site = CallSite(m, name)
    if role := _role_in_backward(m, tensor):
        site.warn(
            "grad",
            f"{site.subject} overwrites {role}, which the backward pass needs, so this works "
            "only without gradients; compute a new tensor instead",
        )
    elif tensor.is_parameter and tensor.requires_grad and not name.startswith("torch.nn.init."):
        site.warn(
            "grad",
            f"{site.subject} overwrites a trainable parameter, so this works only without "
            "gradients; compute a new tensor, or do it under torch.no_grad()",
        )


def _role_in_backward(m: AbstractMachine, tensor: TensorValue) -> str | None:
    if tensor.saved_by and tensor.requires_grad:
        return f"the result of {tensor.saved_by}"
    # Decoding in eval mode often fills in a tensor that it has read, and never goes backward.
    if tensor in m.log.saved and not _is_evaluating(m):
        operator, path = m.log.saved[tensor]
        if m.path.branches[: len(path.branches)] == path.branches:
            return f"the input of {operator}"
    return None


def _is_evaluating(m: AbstractMachine) -> bool:
    frame = _forward_frame(m.frame)
    training = m.attribute(frame.receiver, "training") if frame else True
    return m.path.decide(m.truth(training)) is False


def _forward_frame(frame: Frame | None) -> Frame | None:
    """Other code, such as sampling, often runs with autograd on and never goes backward."""
    while frame:
        if frame.function and frame.function.name == "forward" and not frame.module.is_stub:
            break
        frame = frame.parent
    return frame


def _may_have_one_dtype(one: TensorValue, other: TensorValue) -> bool:
    return not (one.dtype and other.dtype and one.dtype.members.isdisjoint(other.dtype.members))
