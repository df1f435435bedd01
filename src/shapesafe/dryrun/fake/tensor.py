"""The tensor with no data."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, Final

import torch
from torch import Tensor, nn

from shapesafe.dryrun.fake.errors import StaleFake, Undecidable
from shapesafe.dryrun.fake.layout import Spec, dtype_name
from shapesafe.dryrun.fake.memory import Block
from shapesafe.dryrun.sites import Site, caller, calling_module
from shapesafe.torch_compat import dryrun as internals

_SEE_DEVICES: Final = ("torch.amp.autocast_mode", "torch.cuda.amp")


def device_for_caller(spec: Spec) -> torch.device:
    """torch's own Python code sees stand-ins, lest it take CUDA paths, which call the driver."""
    module = calling_module()
    if module.startswith("torch.distributed.fsdp") and spec.device.type == "meta":
        return spec.device
    is_torch = module.partition(".")[0] == "torch" and not module.startswith(_SEE_DEVICES)
    return spec.place if is_torch else spec.device


class FakeTensor(Tensor):
    """Within a `Session`, it takes part in operators and autograd as a real tensor does."""

    spec: Spec
    block: Block
    is_stand_in: Final = True
    """Tells `shapesafe.optim` to choose kernels as it would for a plain tensor."""
    likely: bool = False
    """The first guess at its truth: `all()` is usually true, and `any()` false."""
    cut: Site | None = None
    """Where what it was computed from left the autograd graph."""
    new_axis: Site | None = None
    """Where it was given an axis of size 1, if that is the last thing that happened to it."""

    __torch_function__ = internals.disabled_torch_function

    @staticmethod
    def make(spec: Spec, block: Block) -> "FakeTensor":
        tensor = internals.make_wrapper(FakeTensor, *spec)
        tensor.spec, tensor.block = spec, block
        return tensor

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        raise StaleFake(
            "this tensor was made during a preflight and has no data. It was kept in a cache or "
            "a global variable: clear that after the preflight, or keep it in the model."
        )

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return device_for_caller(self.spec)

    @property
    def is_cuda(self) -> bool:  # type: ignore[override]
        return device_for_caller(self.spec).type == "cuda"

    @property
    def is_cpu(self) -> bool:  # type: ignore[override]
        return device_for_caller(self.spec).type == "cpu"

    @property
    def is_meta(self) -> bool:  # type: ignore[override]
        return self.spec.device.type == "meta"

    @property
    def is_made_up(self) -> bool:
        return self.block.is_made_up

    def get_device(self) -> int:
        index = self.spec.device.index
        return -1 if index is None else index

    @property
    def layout(self) -> torch.layout:  # type: ignore[override]
        return self.block.layout

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self.block.layout == torch.sparse_coo

    def record_stream(self, s: object) -> None:
        pass

    def data_ptr(self) -> int:
        """Libraries compare these to find tied weights. Compiled code would read or write there."""
        if "data_ptr" not in caller().f_code.co_names:
            raise Undecidable("compiled code needs the tensor's memory")
        return self.block.address() + self.spec.offset * self.spec.dtype.itemsize

    def untyped_storage(self) -> torch.UntypedStorage:
        # The wrapper's own storage points nowhere, and reading it would crash.
        with internals.really():
            bytes_ = torch.empty(self.block.nbytes, dtype=torch.uint8, device="meta")
            storage = bytes_.untyped_storage()
        vars(storage)["data_ptr"] = self.block.address
        return storage

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        if self.grad_fn is not None:
            raise RuntimeError("only a leaf of the graph can be deep-copied. Detach it first")
        copy = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(self.attributes())
        return copy

    def attributes(self) -> dict[str, object]:
        """What others have set on this tensor."""
        return {name: value for name, value in vars(self).items() if name not in ("spec", "block")}

    def __repr__(self) -> str:  # type: ignore[override]
        spec = self.spec
        return f"<fake {dtype_name(spec.dtype)}{list(spec.shape)} on {spec.device}>"


def fakes_in(value: Any, depth: int = 4) -> Iterator[FakeTensor]:
    """The tensors in any result: also in a dataclass or a distribution."""
    if isinstance(value, FakeTensor):
        yield value
    elif depth and not isinstance(value, nn.Module | type | ModuleType):
        for item in _members(value):
            yield from fakes_in(item, depth - 1)


def _members(value: Any) -> Iterable[object]:
    if isinstance(value, dict):
        return dict.values(value)  # A subclass's own method may load what it lists.
    if isinstance(value, list | tuple):
        return value
    slots = getattr(type(value), "__slots__", ())
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, s, None) for s in slots)]
