"""What a loss must be before anything is differentiated."""

from collections.abc import Container, Iterable, Iterator, Mapping

import torch
from torch import Tensor

from shapesafe.params.naming import describe
from shapesafe.params.signature import ParameterType
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.torch_compat.autograd import is_reentrant_checkpoint, runs_python


def require_scalar(loss: object) -> Tensor:
    """`loss`, if it is one real floating-point number in a tensor."""
    if isinstance(loss, int | float):
        raise TensorTypeError(
            f"the loss must be a scalar tensor in the graph, got a Python {describe(loss)}. "
            "Pass the tensor itself, without .item() or float().",
            "grad",
        )
    if not isinstance(loss, Tensor):
        advice = " Of (loss, aux), give only the loss here." if isinstance(loss, tuple) else ""
        if isinstance(loss, Mapping) and "loss" in loss:
            advice = ' Take the loss out of it: output["loss"].'
        raise TensorTypeError(f"the loss must be a scalar tensor, got {describe(loss)}.{advice}")
    if loss.numel() != 1:
        raise TensorTypeError(
            f"the loss must be a scalar, got {ParameterType.of('loss', loss).show()}. "
            "Reduce it with .mean() or .sum()."
        )
    if not loss.is_floating_point():
        advice = "Take its .abs() or .real." if loss.is_complex() else "Integers have no gradient."
        raise TensorTypeError(
            "the loss must be a real floating-point scalar, "
            f"got {ParameterType.of('loss', loss).show()}. {advice}",
            "dtype",
        )
    return loss


def require_loss(loss: object) -> Tensor:
    """`loss`, if it is a scalar that autograd can differentiate."""
    scalar = require_scalar(loss)
    if not scalar.requires_grad:
        cause = (
            "Look for .detach(), .item(), argmax, torch.tensor(...) or torch.no_grad() on the way "
            "to it, and check that not every parameter is frozen."
            if torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
            else "Autograd is off here: move this out of torch.no_grad() or inference_mode()."
        )
        raise TensorTypeError(
            f"the loss is not in the autograd graph: it does not require grad. {cause}", "grad"
        )
    return scalar


def unreached_error(whose: str) -> TensorTypeError:
    return TensorTypeError(
        f"the loss reaches none of {whose}. It was computed from other tensors: "
        "look for another copy of the model, or a .detach() on the way.",
        "grad",
    )


def require_visible_graph(outputs: Iterable[Tensor]) -> None:
    """For when autograd found no gradient for a tensor: was it really unused?"""
    nodes = (node for output in outputs for node, _ in graph_nodes(output))
    if any(map(is_reentrant_checkpoint, nodes)):
        raise TensorTypeError(
            "a layer ran under checkpoint(..., use_reentrant=True), which hides its parameters "
            "from everything but .backward(), so their gradients would read as zeros. "
            "Pass use_reentrant=False, or use run_step.",
            "grad",
        )


def may_reach(loss: Tensor, leaf_ids: Container[int]) -> bool:
    """False only if a backward pass from `loss` cannot give any of these leaves a gradient.

    It stops at the first leaf found, which is usually a few nodes away.
    """
    return id(loss) in leaf_ids or any(
        id(leaf) in leaf_ids or runs_python(node) for node, leaf in graph_nodes(loss)
    )


def graph_nodes(loss: Tensor) -> Iterator[tuple[object, Tensor | None]]:
    """The autograd nodes behind `loss`, nearest first, each with the leaf it feeds, if any."""
    pending = [] if loss.grad_fn is None else [loss.grad_fn]
    seen = set(pending)
    for node in pending:
        yield node, getattr(node, "variable", None)
        for source, _ in node.next_functions:
            if source is not None and source not in seen:
                seen.add(source)
                pending.append(source)
