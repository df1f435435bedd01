"""A `DataLoader` over a `TensorDataset`: the one case in which a batch's type is plain to see."""

from dataclasses import replace
from typing import Final

from shapesafe.spec.sizes import opaque
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.machine.natives import native
from shapesafe.static.objects.definitions import ClassValue, Instance
from shapesafe.static.objects.heap import ITEMS
from shapesafe.static.values import UNKNOWN, Many, TensorValue, Value

_DATA: Final = "torch.utils.data"
LOADER: Final = f"{_DATA}.DataLoader.instance"


def _object(m: AbstractMachine, cls: Value, **attributes: Value) -> Instance:
    assert isinstance(cls, ClassValue)
    cls.is_open = True
    instance = Instance(m.store.clock, cls)
    instance.slots.update(attributes.items())
    return instance


@native(_DATA, "TensorDataset")
def tensor_dataset(m: AbstractMachine, *tensors: Value) -> Value:
    return _object(m, ClassValue(m.store.clock, "TensorDataset", None), tensors=tensors)


@native(_DATA, "DataLoader")
def data_loader(
    m: AbstractMachine,
    dataset: Value,
    batch_size: Value = 1,
    shuffle: Value = None,
    **options: Value,
) -> Value:
    is_ours = isinstance(dataset, Instance) and dataset.cls.name == "TensorDataset"
    tensors = m.attribute(dataset, "tensors") if is_ours else None
    if not isinstance(tensors, tuple) or batch_size is None or "collate_fn" in options:
        return UNKNOWN
    loader = _object(m, m.resolve(LOADER), dataset=dataset)
    loader.slots[ITEMS] = Many(tuple(map(_batch_of, tensors)))
    return loader


def _batch_of(tensor: Value) -> Value:
    if not (isinstance(tensor, TensorValue) and tensor.sizes):
        return UNKNOWN
    return replace(tensor, shape=(opaque(1), *tensor.sizes[1:]))


@native(LOADER, "__iter__")
def batches(m: AbstractMachine, loader: Instance) -> Value:
    return loader.slots[ITEMS]
