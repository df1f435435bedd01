"""Which tensors of one call must share a device."""

from typing import Final

import torch

from shapesafe.dryrun.fake.call import Call, Operand
from shapesafe.dryrun.fake.devices import CPU, shown
from shapesafe.dryrun.fake.errors import MixedDevices, Refusal
from shapesafe.dryrun.fake.generators import device_of
from shapesafe.torch_compat.native_functions import checks_every_device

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
# Each position of their lists is a call of its own.
_LIST_PREFIXES: Final = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_")


def check_devices(call: Call) -> None:
    family = call.traits.family
    if family in _ANY_DEVICES or family.startswith(_LIST_PREFIXES):
        return
    bound = [operand for operand in call.operands if not _is_exempt(call, operand)]
    devices = {operand.spec.device for operand in bound}
    if len(devices) > 1:
        on_cpu = [operand.position for operand in bound if operand.spec.place == CPU]
        raise MixedDevices(devices, culprits=on_cpu)


def _is_exempt(call: Call, operand: Operand) -> bool:
    traits = call.traits
    if operand.spec.place != CPU or operand.parameter in traits.written:
        return False
    if operand.parameter in _MAY_STAY_ON_CPU.get(traits.family, ()):
        return True
    # Most kernels take a CPU tensor with no axes as a number.
    if operand.spec.shape != () or not call.on_accelerator:
        return operand.spec.shape == ()
    return operand.parameter in call.kwargs or not checks_every_device(call.operator)


def check_pinning(call: Call) -> None:
    if call.named.get("pin_memory") and call.on_accelerator and call.traits.name != "_to_copy":
        raise cannot_pin(shown(call.place))


def cannot_pin(device: torch.device) -> Refusal:
    return Refusal(f"can pin only a tensor on the CPU, not one on {device}", "device")


def check_generator(call: Call, generator: torch.Generator) -> None:
    device, own = shown(call.place), device_of(generator)
    if device.type not in (own.type, "meta"):
        raise Refusal(
            f"draws on {device} from a generator on {own}. Make it with "
            f"torch.Generator({device.type!r}), or draw on {own} and move the result",
            "device",
        )
