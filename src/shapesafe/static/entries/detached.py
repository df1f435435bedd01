"""A `forward` that returns a loss which none of the module's parameters can lower."""

import ast
from dataclasses import replace

from shapesafe.static.entries import budgets
from shapesafe.static.entries.calls import PreparedCall
from shapesafe.static.entries.runs import rolled_back, run_once
from shapesafe.static.library.pytorch.tree import tensors
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import Context, Instance
from shapesafe.static.objects.heap import Location
from shapesafe.static.reporting.reporter import RunContext
from shapesafe.static.values import FLOATING, TensorValue, Value


def report_detached_loss(m: AbstractMachine, module: Instance, entry: PreparedCall) -> None:
    """Warn if the `forward` that has just run returned a loss that is cut off from autograd."""
    node, source = entry.function.node, entry.function.home.module.source
    if not (_may_be_detached(m.settle(entry.result)) and isinstance(node, ast.FunctionDef)):
        return
    last = node.body[-1]
    layers = [layer for layer, has_grad in m.log.called.items() if has_grad and layer is not module]
    if not isinstance(last, ast.Return) or not (m.log.has_loss or any(map(_is_loss, layers))):
        return  # any other number may be a metric, which needs no gradient
    if any(_learns(m, layer) for layer in layers) and _is_detached_on_plain_data(m, entry):
        message = (
            "this loss is cut off from the parameters, so backward() fails; .detach(), .item(), "
            "torch.tensor(), argmax and comparisons all leave the graph"
        )
        m.reporter.at(Location(source, last), "warning", "grad", message)


def _may_be_detached(loss: Value) -> bool:
    if not isinstance(loss, TensorValue) or loss.rank != 0 or loss.requires_grad:
        return False
    return loss.dtype is not None and loss.dtype.members <= FLOATING.members


def _learns(m: AbstractMachine, layer: Instance) -> bool:
    found = (tensor for _, tensor in tensors(m, layer, buffers=False).named)
    return any(isinstance(tensor, TensorValue) and tensor.requires_grad for tensor in found)


def _is_detached_on_plain_data(m: AbstractMachine, entry: PreparedCall) -> bool:
    """Whether the result needs no gradient when it is run on arguments that need none."""
    with rolled_back(m), m.within(Context((("muted", True),))):
        for value in entry.arguments.values():
            if isinstance(value, TensorValue) and value.requires_grad is None:
                m.replace_tensor(value, replace(value, requires_grad=False))
        run_once(m, RunContext(priority=None), budgets.MODEST, entry)
        loss = m.settle(entry.result)
        return isinstance(loss, TensorValue) and loss.requires_grad is False


def _is_loss(layer: Instance) -> bool:
    module = layer.cls.module
    return bool(module and module.is_stub and module.name.endswith(".loss"))
