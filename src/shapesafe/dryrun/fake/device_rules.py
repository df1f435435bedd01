"""Which tensors of one call must share a device."""

from typing import Final

from shapesafe.dryrun.fake.call import Call, Operand
from shapesafe.dryrun.fake.devices import CPU
from shapesafe.dryrun.fake.errors import Refusal

_ANY_DEVICES: Final = frozenset(
    {"copy", "_foreach_copy", "is_same_size", "resize_as", "_has_same_storage_numel"}
)
_MAY_STAY_ON_CPU: Final = {
    "index": ("indices",),
    "_unsafe_index": ("indices",),
    "index_put": ("indices",),
    "_index_put_impl": ("indices",),
    "_unsafe_index_put": ("indices",),
    "bernoulli": ("p",),
    "_ctc_loss": ("input_lengths", "target_lengths"),
    "_ctc_loss_backward": ("input_lengths", "target_lengths"),
    "_pack_padded_sequence": ("lengths",),
}
# Most kernels take a CPU tensor with no axes as a number. These do not.
_NO_CPU_SCALARS: Final = frozenset(
    {"addmm", "addmv", "baddbmm", "addbmm", "embedding", "index_select", "gather", "index_add"}
    | {"index_copy", "scatter", "scatter_add", "nll_loss_forward", "searchsorted", "bucketize"}
)
# Each position of their lists is a call of its own.
_LIST_PREFIXES: Final = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_")


def check_devices(call: Call) -> None:
    family = call.traits.family
    if family in _ANY_DEVICES or family.startswith(_LIST_PREFIXES):
        return
    bound = [operand for operand in call.operands if not _is_exempt(call, operand)]
    devices = {operand.spec.device for operand in bound}
    if len(devices) > 1:
        strays = [operand.position for operand in bound if operand.spec.place == CPU]
        names = " and ".join(sorted(map(str, devices), reverse=True))
        raise Refusal(f"needs its tensors on one device, got {names}", "device", strays)


def _is_exempt(call: Call, operand: Operand) -> bool:
    traits = call.traits
    if operand.spec.place != CPU or operand.parameter in traits.written:
        return False
    if operand.parameter in _MAY_STAY_ON_CPU.get(traits.family, ()):
        return True
    return operand.spec.shape == () and traits.family not in _NO_CPU_SCALARS
