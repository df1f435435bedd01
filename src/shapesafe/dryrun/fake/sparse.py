"""Sparse tensors, as far as they behave like dense ones: products, sums and conversions.

A sparse fake is a dense one whose block names another layout.
"""

from collections.abc import Sequence
from typing import Any, Final

import torch
from torch import Tensor

from shapesafe.dryrun.fake.call import Call
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.fake.inference import infer
from shapesafe.dryrun.fake.layout import Spec
from shapesafe.dryrun.fake.machine import Machine
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.torch_compat.dryrun import aten

_KEEP_LAYOUT: Final = frozenset(
    {"detach", "clone", "_to_copy", "t", "transpose", "neg", "div", "mul"}
)
_DENSE_WITH_DENSE: Final = frozenset({"mm", "addmm", "mv", "add", "sub"})
_AS_DENSE: Final = {"_sparse_addmm": aten.addmm.default}
METHODS: Final = frozenset(
    getattr(Tensor, name)
    for name in ("coalesce", "to_dense", "is_coalesced", "indices", "values", "_indices", "_values")
)


def dispatch(machine: Machine, call: Call, operands: Sequence[FakeTensor]) -> Any:
    family = call.traits.family
    if family in ("new_zeros", "zeros_like"):
        return machine.allocate(infer(call).outputs[0].spec)
    if family == "_sparse_coo_tensor_with_dims_and_tensors":
        entries = call.named["values"]
        spec = Spec.dense(call.named["size"], entries.dtype, entries.place)
        fake = FakeTensor.make(spec, machine.allocate(entries).block)
        fake.block.layout = torch.sparse_coo
        return fake
    if family == "_to_sparse":
        fake = machine.allocate(operands[0].spec)
        fake.block.layout = torch.sparse_coo
        return fake
    if family not in _KEEP_LAYOUT | _DENSE_WITH_DENSE | _AS_DENSE.keys():
        raise Undecidable("it computes with a sparse tensor")
    options = {name: value for name, value in call.kwargs.items() if name != "layout"}
    output = infer(Call(_AS_DENSE.get(family, call.operator), call.args, options)).outputs[0]
    if output.is_source:
        operands[0].block.values = None
        return operands[0]
    if all(tensor.block.layout != torch.strided for tensor in operands):
        return FakeTensor.make(output.spec, operands[0].block)
    return machine.allocate(output.spec)


def call_method(function: Any, tensor: FakeTensor) -> Any:
    """One of `METHODS`, which ask torch's own sparse type for what a fake does not have."""
    if function is Tensor.coalesce:
        return tensor
    if function is Tensor.to_dense:
        return tensor.new_zeros(tensor.shape) + tensor
    raise Undecidable("it reads the entries of a sparse tensor")
